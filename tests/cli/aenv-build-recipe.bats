#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2154
# Recipes: templates on other machines, FROM a template, --init, and images as services. Each test starts with the
# template "web", whose start command takes a lock on the disk, and refuses to run with three CPUs.

load ../lib/helpers
load ../lib/vm
load ../lib/build

PAGE=(wget -qO- http://127.0.0.1:8000/)

build_web() {
  boot_box
  cat >serve <<'END'
[ "$(nproc)" != 3 ] || { echo three is a crowd; exit 3; }
mkdir lock || exit
echo "$WORD $(id -un) $PWD $(nproc) $(cat /proc/sys/kernel/random/uuid)" >lock/index.html
echo serving
exec httpd -f -p 8000 -h lock
END
  dockerfile 'ENV WORD=100%' 'COPY serve /' 'USER user' 'WORKDIR /work'
  aenv-build --name web --memory 192M --start-cmd 'sh /serve' --ready-port 8000
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq
  seed_state build_web
}

# cached_boots REF
cached_boots() {
  find "$AENV_STATE_DIR/cache/derived/$(id_of "$1")" -name 'boot-*.json' | wc -l
}

# edited REF FILTER: stores a changed copy of a snapshot's record, and prints its ID.
edited() {
  local id
  jq "$2" "$AENV_STATE_DIR/snapshots/$(id_of "$1").json" >edited.json
  id=$(jq -cjS 'del(.origin)' edited.json | sha256sum | cut -c1-64)
  mv edited.json "$AENV_STATE_DIR/snapshots/$id.json"
  echo "$id"
}

@test "a template of another size has its service up, which is started once for all who ask" {
  local page pids=() number
  for number in 1 2 3; do
    aenv run web --cpus 2 -- "${PAGE[@]}" >"page$number" 3>&- &
    pids+=($!)
  done
  for number in "${pids[@]}"; do assert_status 0 "$number"; done
  page=$(sort -u page?)
  assert_equal "${page% *} $(cached_boots web)" '100% user /work 2 1'

  aenv-store gc --older-than 0
  aenv-vm pool web --size 1 --cpus 2
  member=$(ls "$AENV_STATE_DIR/pools/web/ready")
  succeeds aenv-vm start web --cpus 2 --name a
  assert_equal "$output" "$member"
  aenv-vm pool web --size 0
  assert_equal "$(aenv-vm exec a -- "${PAGE[@]}") $(field a .memory_bytes)" "$page $((192 << 20))"
  assert_equal "$(aenv-vm logs a 1)" serving

  # What has happened in a VM since is in no recipe.
  aenv-snap create a --name mine
  fails 2 'has 2 CPUs, not 1; add --cold' aenv-vm start mine --cpus 1
  fails 2 'runs no init; add --cold' aenv-vm start mine --init systemd
  aenv-vm rm a
  aenv-store gc --older-than 0 --max-size 0
  prints_nothing find "$AENV_STATE_DIR/cache" -name 'boot-*.json'
  succeeds aenv-store fsck
}

@test "a template from a host with another processor starts with its service up, after a push and a pull" {
  id=$(edited web '.guest.machine.cpu_features += ["warp_drive"]')
  aenv-push "$id" "dir:$PWD/shared:web"
  AENV_STATE_DIR=$(other_state other)
  aenv-pull "dir:$PWD/shared:web" --name web
  succeeds aenv-vm start web --name a
  assert_contains "$(aenv-vm exec a -- "${PAGE[@]}")" '100% user /work 1 '
  assert_equal "$(cached_boots web)" 1
}

@test "a service that fails in another machine is one line, for all who waited, and leaves no VM" {
  aenv-vm start web --cpus 3 2>other 3>&- &
  fails 1 'starting `sh /serve`: the start command ended with exit status 3; its last output: three is a crowd' \
    aenv-vm start web --cpus 3
  assert_status 1 $!
  assert_equal "$(cat other)" "$stderr"
  no_vms
  fails 1 'used the network when it was built' \
    aenv-vm start "$(edited web '.recipe.network_use = "allowed"')" --cpus 2 --net none
  fails 2 'add --cold' aenv-vm start "$(edited web 'del(.recipe)')" --cpus 2
}

@test "--cold gives a template's files without its service, and FROM a snapshot of that still knows the service" {
  aenv-vm start web --cold --name a
  assert_equal "$(guest a 'ls lock; pidof httpd || rm -r lock; echo mine >note')" index.html
  aenv-snap create a --name mine
  echo 'FROM mine' >Dockerfile
  builds R --name child
  succeeds aenv run child -- sh -c "cat note; ${PAGE[*]}"
  assert_contains "$output" $'mine\n100% user /work 1 '
}

@test "FROM a template inherits its service and its size" {
  printf '%s\n' 'FROM web' 'ENV WORD=changed' 'USER root' >Dockerfile
  builds R --name child
  aenv-vm start child --name a
  assert_contains "$(aenv-vm exec a -- "${PAGE[@]}")" 'changed user /work 1 '
  assert_equal "$(guest a 'id -un') $(field a .memory_bytes)" "root $((192 << 20))"
}

@test "an init is part of the recipe, and a start waits only so long for it" {
  cat >init <<'END'
#!/bin/sh
cat /proc/sys/kernel/random/uuid >/dev/shm/up
while :; do sleep 1000; done
END
  printf '%s\n' '#!/bin/sh' 'while :; do :; done' >busy
  dockerfile 'COPY --chmod=755 init busy /'
  printf '%s\n' 'dockerfile: Dockerfile' 'init: /init' 'start-cmd: cp /proc/1/comm /dev/shm/first' >aenv.yaml
  builds RR --name system --image disk
  for option in --cpus=1 --cold; do
    succeeds aenv run system $option -- sh -c 'cat /proc/1/comm; ls /dev/shm'
    seen+=$(xargs <<<"$output"),
  done
  assert_equal "$seen" 'init first up,init up,'

  succeeds aenv run disk --init /init -- cat /dev/shm/up
  assert_equal "$(aenv run disk --init /init -- cat /dev/shm/up) $(cached_boots disk)" "$output 1"
  fails 1 "aenv-build: the init '/busy' timed out after 1 s: " aenv-build --init /busy --ready-timeout 1s
  no_vms
}

@test "an image as a service runs its CMD, with the variables given, until an exposed port is open" {
  dockerfile 'EXPOSE 8000' 'CMD sleep 2; echo "$WORD" >/tmp/index.html; exec httpd -f -p 8000 -h /tmp'
  builds '' --name plain --no-snapshot
  for word in one two one; do
    aenv-vm start box --name a --service site=plain --service-env site:WORD=$word
    assert_equal "$(guest a 'wget -qO- http://site:8000/')" $word
    aenv-vm rm a
  done
  assert_equal "$(cached_boots plain)" 2
}

@test "FROM a snapshot has the files of its --copy, and no step stores the kernel's modules" {
  mkdir -p src/deep
  echo copied >src/deep/file
  aenv-vm start box --name a --copy src:/src
  guest a 'echo written >/src/new'
  aenv-snap create a --name mine
  printf '%s\n' 'FROM mine' 'RUN mount -t overlay -o lowerdir=/src:/etc none /tmp && cat /tmp/deep/file /tmp/new >/seen' >Dockerfile
  builds RR --name child --no-snapshot
  assert_equal "$(file_of child /seen | xargs), $(aenv-lsmt ls -q child --path /src | xargs)" 'copied written, /src/deep /src/new'
  run aenv-lsmt ls child --path /lib/modules
  assert_equal "$status" 3
  builds CC --no-snapshot
}
