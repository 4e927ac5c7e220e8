# shellcheck shell=bash disable=SC2016,SC2154
# Running examples. What one takes for granted is made for it, and places beyond this host are swapped for local
# ones. Load it after helpers, vm and images.

make_what_examples_assume() {
  local program
  choose_machine
  mkdir -p root/{bin,usr/local/bin,var/log,work/out} root/etc
  cp "$(command -v busybox)" root/bin
  for program in sh env sleep httpd tee; do ln -s busybox "root/bin/$program"; done
  for program in bin/{make,python3,pip,pytest,pg_isready} work/test.sh; do printf '#!/bin/sh\n' >"root/$program"; done
  echo '[ "$1" != app.py ] || exec httpd -f -p 8000' >>root/bin/python3
  printf '#!/bin/sh\nhttpd -h /work -p 8000\nhttpd -h /work -p 80\n' >root/bin/nginx
  chmod +x root/bin/* root/work/test.sh
  printf '%s\n' root:x:0:0::/:/bin/sh nobody:x:65534:65534::/:/bin/sh >root/etc/passwd
  touch root/etc/{os-release,motd,resolv.conf} root/work/{index.html,setup.log}
  tar --create --file root.tar --directory root --owner 0 --group 0 .
  mkdir -p files/{src,ci,db,site,mnt}
  cp root/work/test.sh files/src && cp root/work/test.sh files/src/setup.sh
  tar --create --file plain.tar --directory root --owner 0 --group 0 --exclude ./work .
  make_layout files/plain plain.tar
  touch files/{requirements.txt,app.py}
  echo 'n: [1, 2]' >files/matrix.yaml
  printf '%s\n' 'FROM python' 'CMD sleep 999' >files/db/Dockerfile
  make_layout files/layout root.tar
  jq '.manifests += [.manifests[0] | .annotations[] = "v1"]' files/layout/index.json >index.json
  mv index.json files/layout
  echo 'FROM python' | tee files/Dockerfile >files/ci/Dockerfile

  aenv-pull oci:files/layout:latest --name python --size 256M
  aenv-vm start python --name a
  aenv-vm exec a -- nginx
  aenv-snap create a --name ready
  for program in nightly yesterday today; do aenv-store tag ready "$program"; done
  aenv-store tag python python:3.12 app

  cd files || return
  mke2fs -q -t ext4 -d ../root/etc disk.raw 4M
  cp disk.raw changed.raw
  debugfs -w -R 'mkdir new' changed.raw
  aenv-lsmt import disk.raw -o base.lsmt
  aenv-lsmt import changed.raw --base base.lsmt -o top.lsmt
  aenv-lsmt compress base.lsmt -o base.zfile
  # Debian's kernel, as a package and as a host has it installed.
  unpack_kernel ../host
  [[ -e ../host/lib ]] || ln -s usr/lib ../host/lib
  ln -s "${KERNEL_PACKAGES[@]}" .
  ln -s "${KERNEL_PACKAGES[0]}" linux-image-cloud-amd64.deb
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq mke2fs curl dpkg-deb etcd
  [[ $("$ROOT/scripts/fetch-kernel" --if-cached) == *.deb ]] || skip "run scripts/fetch-kernel"
  seed_state make_what_examples_assume
}

# What must have happened before the example on stdin, as shell.
preamble() {
  local text
  text=$(cat)
  echo 'image=python JOB=7 clones='
  echo 'make() { :; }'
  echo 'uname() { ls "$host/lib/modules"; }'
  echo "host=$(printf %q "$BATS_FILE_TMPDIR/work/host")"
  echo 'until_stopped() { timeout 1 "$@" || [[ $? == 124 ]]; }'
  [[ $text != *'--allow '* ]] || echo 'export AENV_NET=nat'
  [[ $text != *'$vm'* ]] || echo 'vm=$(aenv-vm start ready)'
  [[ $text != *'$disk'* ]] || echo 'disk=$(aenv-ublkd add python --rw)'
  [[ $text != *'$job'* ]] || echo 'job=$(aenv-vm exec -d "$vm" -- sleep 1)'
  [[ $text != *'aenv-vm recover'* ]] ||
    echo 'kill -KILL "$(aenv-vm inspect "$vm" | jq .supervisor_pid)"; while aenv-vm exec "$vm" -- env; do :; done'
  [[ $text != *'aenv-volume clone'* ]] || echo 'aenv-volume create cache --size 64M'
  [[ $text != *'aenv-volume rm'* ]] || echo 'aenv-volume create cache --size 64M --label job=7 --if-missing'
  [[ $text != *'aenv-store rollback nightly'* ]] || echo 'aenv-build --name nightly --keep 1 --no-snapshot .'
  [[ $text != *ci~1* ]] || echo 'aenv-store tag python ci'
  [[ $text != *'aenv-fork ci '* ]] || echo 'aenv-store tag ready ci'
  [[ $text != *'docker save'* ]] || echo 'docker() { skopeo --insecure-policy copy -q oci:layout:latest docker-archive:app.tar && cat app.tar; }'
  [[ $text != *AENV_URL* ]] || echo 'aenv-api --listen 8000 & trap "kill $!" EXIT; until aenv-api --print-key && : </dev/tcp/127.0.0.1/8000; do sleep 0.1; done'
  [[ ! $text =~ aenv-ublkd\ (restart|status) ]] || echo 'aenv-ublkd add python'
  [[ ! $text =~ aenv-cache\ (record|trace)\ python ]] ||
    echo 'aenv-push python dir:far:python; AENV_STATE_DIR+=" lazy"; aenv-pull dir:far:python --name python'
  [[ $text != *'aenv-cache trace'* ]] || echo 'aenv-cache record python; aenv run python -- python3'
  [[ $text != *dir:repository* ]] || echo 'for name in old ready nightly-{1..8}; do aenv-push python "dir:repository:$name"; done'
}

made_local() {
  sed -E -e 's#docker://python:3.12#oci:plain#' \
    -e 's#docker://registry.example/[^ ]*#dir:repository:pushed#' \
    -e 's#s3://bucket/(templates|aenv)|dir:/mnt/shared/aenv#dir:repository#' \
    -e 's#/srv/ci#ci#; s#/mnt#mnt#; s#--transport ublk#--transport fuse#' \
    -e 's#https://10.0.0.1:2379 .*#http://127.0.0.1:2379#; /^export AENV_ETCD_CERT=/d' \
    -e 's#https://aenv.example#http://127.0.0.1#; s#KEY=[.]{3}#KEY=$(aenv-api --print-key)#' \
    -e 's#=[$][(]mktemp -d[)]#+=" new"#; s#^ssh -o ProxyCommand="(.*) 22".*#\1 80#' \
    -e 's#/(boot|lib/modules)/#"$host"&#g' \
    -e 's#^aenv-(api|gateway) (--listen|--etcd .*-listen|&$)#until_stopped &#; s# &$##' \
    -e 's#(aenv-[a-z]* serve|^aenv-net forward "\$vm" [0-9]+:)#until_stopped &#'
}

# run_example TITLE TEXT: in a folder and a state directory of its own.
run_example() {
  local example state status=0
  example=$(made_local <<<"$2")
  if grep -E '(docker|s3)://|https?://[a-z]' <<<"$example"; then return 1; fi
  ((++EXAMPLES_RUN))
  AENV_STATE_DIR=$(other_state "$EXAMPLES_RUN")
  cp -al "$BATS_FILE_TMPDIR/$STATE_NAME" "$AENV_STATE_DIR"
  cp -a "$BATS_FILE_TMPDIR/work/files" "$SCRATCH/work/$EXAMPLES_RUN"
  cd "$SCRATCH/work/$EXAMPLES_RUN" || return
  grep -oP -- ' -o \K\S+' <<<"$example" | xargs -r rm -f
  if ! in_network bash -eo pipefail -c "$(preamble <<<"$example")"$'\n'"$example" </dev/null &>log; then
    printf '%s\n' "--- $1" "$example" "$(tail -n 3 log)"
    status=1
  fi
  for state in "$AENV_STATE_DIR"*; do
    [[ ! -d $state/pools ]] || in_network aenv-vm pool ready --size 0 --state-dir "$state"
    stop_state "$state" "${NETWORK_ENTRY[@]}" >/dev/null
    rm -rf "$state"
  done
  return "$status"
}
