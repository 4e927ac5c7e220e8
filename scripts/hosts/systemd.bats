#!/usr/bin/env bats
# Runs as root inside the host that scripts/hosts/systemd boots. That host has no network device, and one that a
# test makes leads nowhere.
# shellcheck disable=SC2016,SC2154

bats_require_minimum_version 1.8.0
NESTED_GUEST=1
# shellcheck source=scripts/sandbox.sh
source /srv/sandbox.sh
ARCHIVE='/opt/aenv here'
WEB='[ "$(wget -qO- http://203.0.113.10)" = served ]'

setup_file() {
  modprobe -a kvm_amd tun fuse veth
  mkswap --quiet /dev/vdb && swapon /dev/vdb
  mkdir -p /etc/aenv /srv/www
  printf 'boot-timeout: 10m\nmemory: 256M\n' >/etc/aenv/config.yaml
  loginctl enable-linger someone
  wait_for 60 systemctl --quiet is-active "user@$(id -u someone)"
  # A world for guests to reach.
  echo served >/srv/www/index.html
  ip netns add world
  ip link add out type veth peer name in netns world
  ip address add 203.0.113.2/24 dev out && ip link set out up
  ip -n world address add 203.0.113.10/24 dev in && ip -n world link set in up
  ip route add default via 203.0.113.10
  systemd-run --quiet ip netns exec world busybox httpd -f -h /srv/www
}

teardown() {
  sysctl --quiet user.max_user_namespaces=1000
  as_user aenv-vm rm --all --force
}

# as_user COMMAND...: as a job of the user's own service manager. All that it leaves in its cgroup is killed when it
# ends, as when a CI job does.
as_user() {
  runuser -u someone -- env "XDG_RUNTIME_DIR=/run/user/$(id -u someone)" systemd-run --user --quiet --wait --pipe --collect \
    --expand-environment=no "$@" </dev/null
}

field() {
  as_user aenv-vm inspect "$1" | jq -r "$2"
}

@test "the host is what it is meant to be" {
  [[ $(uname -r) == 6.1.* && -e /sys/fs/cgroup/cgroup.controllers ]]
  grep -E '^(pasta|passt) \(enforce\)' /sys/kernel/security/apparmor/profiles
  run -0 as_user aenv doctor
  printf '# %s\n' "${lines[@]}" >&3
  [[ $output == *'accelerator     kvm'*comparison*'confinement     full'*'nat, through pasta'* ]]
}

@test "an ordinary user runs the main job, with full confinement and a network" {
  as_user /srv/main-job /srv/image full "$WEB"
}

@test "with user namespaces forbidden it runs too, and says what is lacking and how to mend it" {
  sysctl --quiet user.max_user_namespaces=0
  run -0 as_user /srv/main-job /srv/image 'partial: no namespaces'
  [[ $output == *'warning: the guest has no network'*'sudo sysctl user.max_user_namespaces='* ]]
  run -1 as_user aenv-vm start ready --net nat
}

@test "a guest whose memory is in swap is saved whole" {
  as_user aenv-vm start ready --name a
  sum=$(as_user aenv-vm exec a -- sh -c 'head -c 20000000 /dev/urandom | tee /dev/shm/held | md5sum')
  pid=$(field a .vmm_pid)
  echo 1G >"/sys/fs/cgroup$(cut -d: -f3 "/proc/$pid/cgroup")/memory.reclaim" || true
  (($(awk '/^VmSwap/ { print $2 }' "/proc/$pid/status") > 10000))
  as_user aenv-snap create a --name swapped
  [[ $(as_user aenv run swapped -- sh -c 'md5sum </dev/shm/held') == "$sum" ]]
}

@test "a guest outlives a block daemon that is killed while it holds the guest's requests" {
  as_user aenv-vm start swapped --name a
  [[ $(field a .runtime.memory_export) == fuse ]]
  sum=$(as_user aenv run swapped -- sh -c 'md5sum </dev/shm/held')
  as_user aenv-vm exec a -- sh -c 'until [ -e /stop ]; do md5sum </dev/shm/held; done' >"$BATS_TEST_TMPDIR/sums" 3>&- &
  reader=$!
  for _ in 1 2 3 4 5; do
    daemon=$(as_user aenv-ublkd status --json | jq .pid)
    # The guest's memory is read again, from layers that are not cached.
    echo 1G >"/sys/fs/cgroup$(cut -d: -f3 "/proc/$(field a .vmm_pid)/cgroup")/memory.reclaim" || true
    echo 1 >/proc/sys/vm/drop_caches
    kill -KILL "$daemon"
    wait_for 60 process_gone "$daemon"
  done
  as_user aenv-vm exec a -- touch /stop
  wait "$reader"
  [[ $(sort -u "$BATS_TEST_TMPDIR/sums") == "$sum" && $(field a .state) == running ]]
}

@test "a confined pasta ends with its VM, whether that is removed, paused or killed" {
  apparmor_parser --replace /usr/share/aenv/apparmor/aenv
  for end in rm pause kill; do
    as_user aenv-vm start ready --name "$end" --net nat
    supervisor=$(field "$end" .supervisor_pid)
    pasta=$(pgrep --parent "$supervisor" 'pas(ta|st)')
    [[ $(<"/proc/$pasta/attr/current") == *'(enforce)' && $(<"/proc/$supervisor/attr/current") == 'aenv (unconfined)' ]]
    if [[ $end == kill ]]; then kill -KILL "$supervisor"; else as_user aenv-vm "$end" "$end"; fi
    wait_for 10 process_gone "$pasta"
  done
}

@test "the archive's own AppArmor profile attaches to its programs, which run a guest with a network" {
  "$ARCHIVE/bin/aenv" doctor --apparmor-profile | apparmor_parser --replace
  as_user "$ARCHIVE/bin/aenv-vm" start "$(as_user aenv-pull oci:/srv/image)" --name a --net nat
  [[ $(<"/proc/$(field a .supervisor_pid)/attr/current") == 'aenv (unconfined)' && $(field a .runtime.confinement) == full ]]
  as_user "$ARCHIVE/bin/aenv-vm" exec a -- sh -ec "$WEB"
}

@test "a state directory on NFS is refused at once, and left untouched" {
  mkdir -p /srv/export /mnt/nfs
  systemctl start nfs-server
  exportfs -o rw,no_root_squash,fsid=0 127.0.0.1:/srv/export
  mount -t nfs4 127.0.0.1:/ /mnt/nfs
  run -2 aenv-store ls --state-dir /mnt/nfs/new/state
  [[ $output == *'is on NFS'* ]]
  run -0 ls -A /srv/export
  [[ -z $output ]]
  umount /mnt/nfs
}

@test "the units serve a sandbox through a gateway, and it outlives a restart of the server" {
  aenv-pull oci:/srv/image --name box
  mkdir -p /srv/repository
  echo AENV_API_KEY=e2b_0123456789abcdef0123456789abcdef | tee /etc/aenv/api.env >/etc/aenv/gateway.env
  echo AENV_API_OPTIONS=--listen 8000 --etcd http://127.0.0.1:2379 --repository dir:/srv/repository \
    --cluster-listen 127.0.0.1:8001 >>/etc/aenv/api.env
  echo AENV_GATEWAY_OPTIONS=--etcd http://127.0.0.1:2379 --listen 8080 >>/etc/aenv/gateway.env
  systemctl start etcd aenv-api aenv-gateway aenv-gc.timer
  remote() { AENV_URL=http://127.0.0.1:8080 AENV_API_KEY=e2b_0123456789abcdef0123456789abcdef "$@"; }
  wait_for 60 remote aenv-vm ls
  vm=$(remote aenv-vm start box)
  remote aenv-vm exec "$vm" -- sh -ec "echo kept >/dev/shm/note; $WEB"
  [[ $(aenv-vm inspect "$vm" | jq -r .runtime.confinement) == full ]]
  systemctl restart aenv-api
  wait_for 60 remote aenv-vm ls
  systemctl start aenv-gc.service
  [[ $(remote aenv-vm exec "$vm" -- cat /dev/shm/note) == kept ]]
  remote aenv-vm rm "$vm"
  systemctl is-active aenv-api aenv-gateway aenv-gc.timer
}
