#!/usr/bin/env bats
# The relocatable archive, in a root that holds nothing else but busybox. scripts/clean-root tries it on Debian 13.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/aenv-ublkd

# The characters that a loader's search path, a shell and QEMU's options would each trip over.
PLACE='/opt/some place:$x,y'

make_root() {
  mkdir -p root/{bin,dev,old,proc,srv,sys,tmp,"${PLACE#/}"}
  chmod 1777 root/tmp
  cp "$(command -v busybox)" root/bin
  root/bin/busybox --install root/bin
  cp "$ROOT/scripts/hosts/main-job" root/srv
  "$ROOT/scripts/make-busybox-image" root/srv/image
  ZSTD_CLEVEL=1 "$ROOT/scripts/make-dist" . >archive
  tar --extract --file "$(<archive)" --directory "root$PLACE" --strip-components 1
  chmod -R a+rX root/srv
}

setup_file() {
  needs_kernel
  needs dpkg-query qemu-system-x86_64 busybox zstd ip
  seed_state make_root
  export MADE=$BATS_FILE_TMPDIR/work
}

setup() {
  common_setup
  TOP=$MADE/root$PLACE
}

DELEGATED=()
teardown() {
  common_teardown || return
  local group
  for group in "${DELEGATED[@]}"; do wait_for 10 find "$group" -depth -type d -delete; done
}

# Gives the user 1234 cgroups of their own, as a service manager would.
delegate_cgroups() {
  [[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || skip "under cgroup v2 that takes systemd, as in scripts/hosts/systemd"
  local controller group
  for controller in memory cpu pids; do
    group=/sys/fs/cgroup/$controller$(awk -F: -v name="$controller" '"," $2 "," ~ "," name "," { print $3 }' /proc/self/cgroup)/aenv-test-$$
    mkdir "$group" || skip "this host's cgroups cannot be delegated"
    DELEGATED+=("$group")
    chown -R 1234 "$group"
  done
}

# in_bare_root UID SCRIPT: with a network of its own, which leads only to a web server at 203.0.113.10.
in_bare_root() {
  if ((EUID != 0)) || ! unshare --mount --net true; then skip "this needs root, with namespaces"; fi
  [[ -c /dev/net/tun ]] || skip "this host has no /dev/net/tun"
  mkdir www
  echo served >www/index.html
  background unshare --net busybox httpd -f -h www
  local world=$!
  has_own_network() { [[ ! /proc/$world/ns/net -ef /proc/self/ns/net ]]; }
  wait_for 10 has_own_network
  GROUPS_TO_JOIN="${DELEGATED[*]}" WORLD=$world PLACE=$PLACE unshare --mount --net --propagation private sh -ec '
    for group in $GROUPS_TO_JOIN; do echo $$ >"$group/cgroup.procs"; done
    ip link add out type veth peer name in netns "$WORLD"
    nsenter --target "$WORLD" --net sh -ec "ip address add 203.0.113.10/24 dev in; ip link set in up"
    ip address add 203.0.113.2/24 dev out; ip link set out up; ip link set lo up; ip route add default via 203.0.113.10
    mount --bind "$0" "$0"; cd "$0"
    for folder in proc sys; do mount --rbind "/$folder" "$folder"; done
    for folder in dev tmp; do mount -t tmpfs none "$folder"; done
    cp -a /dev/null /dev/urandom /dev/zero dev; mkdir dev/net; mknod -m 666 dev/net/tun c 10 200
    pivot_root . old; /bin/umount -l /old
    exec /bin/nsenter -F -S "$1" -G "$1" /bin/env -i "AENV_SCRATCH_MARK=$AENV_SCRATCH_MARK" AENV_STATE_DIR=/tmp/state "TOP=$PLACE" /bin/sh -ec "
      mkdir /tmp/bin; /bin/ln -s \"\$TOP\"/bin/* /tmp/bin; export PATH=/tmp/bin:/bin; $2"' "$MADE/root" "$1" "$2"
}

MAIN_JOB='aenv doctor; /srv/main-job /srv/image full "wget -qO- http://203.0.113.10 | grep served"'

@test "root runs the main job there, with full confinement and a network" {
  in_bare_root 0 "$MAIN_JOB"
}

@test "so does another user, through the archive's own uplink" {
  delegate_cgroups
  run -0 in_bare_root 1234 "$MAIN_JOB"
  assert_contains "$output" 'nat, through pasta'
  assert_contains "$output" "$PLACE/libexec/aenv/bundled/qemu-system-x86_64"
}

@test "on a host with programs of its own, it loads and shows the VMM none of the host's files" {
  vm=$("$TOP/bin/aenv-vm" start "$("$TOP/bin/aenv-pull" "oci:$(busybox_image)")" --memory 256M --vmm qemu)
  local pid
  for pid in $(marked_processes); do
    [[ $(readlink "/proc/$pid/exe") != "$TOP"/* ]] || refute grep ' /usr/' "/proc/$pid/maps"
  done
  succeeds "$TOP/bin/aenv-vm" inspect "$vm"
  pid=$(jq .vmm_pid <<<"$output")
  assert_equal "$(<"/proc/$pid/comm") $(<"/proc/$(jq .supervisor_pid <<<"$output")/comm")" "qemu-system-x86 aenv-supervisor"
  [[ $(jq -r .runtime.vmm_files <<<"$output") != own || ! -e /proc/$pid/root/usr ]]
}

@test "an export outlives the removal of its archive, the death of its daemon, and a restart from another archive" {
  needs qemu-io
  cp -al "$TOP" old
  disk=$(old/bin/aenv-ublkd add "$(aenv-pull "oci:$(busybox_image)")" --rw --transport nbd)
  qemu-io -f raw -c 'write -P 7 0 4k' "$disk"
  # The keeper has loaded its program once it waits for the daemon.
  keeper_waits() { [[ $(readlink "/proc/$(daemon_field keeper_pid)"/fd/*) == *pidfd* ]]; }
  wait_for 10 keeper_waits
  rm -r old
  kill_daemon
  qemu-io -f raw -c 'read -P 7 0 4k' "$disk"
  "$TOP/bin/aenv-ublkd" restart
  assert_contains "$(readlink "/proc/$(daemon_field pid)/exe")" "$TOP/"
  qemu-io -f raw -c 'read -P 7 0 4k' "$disk"
}

@test "the README's two commands work" {
  cp "$(<"$MADE/archive")" .
  succeeds env PATH=/usr/bin:/bin sh -ec "$(grep -A 1 '^tar -xf' "$ROOT/README.md")"
  assert_contains "$output" "$PWD/aenv-"
}

@test "it has one top folder, and names each part's licence and source" {
  assert_equal "$(<"$MADE/archive")" "$MADE/aenv-$(aenv --version | cut -d' ' -f2)-x86_64.tar.zst"
  assert_equal "$(tar --list --file "$(<"$MADE/archive")" | cut -d/ -f1 | sort -u)" "$(basename "$(<"$MADE/archive")" .tar.zst)"
  local part version parts=()
  while IFS=$'\t' read -r part _ version; do
    [[ -s $TOP/share/doc/aenv/licenses/$part && $version == [0-9]* ]]
    parts+=("$part")
  done < <(grep -v '^#' "$TOP/share/doc/aenv/SOURCES")
  for part in linux qemu-system-x86 libc6 libfmt-dev ca-certificates; do assert_contains " ${parts[*]} " " $part "; done
}
