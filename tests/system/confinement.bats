#!/usr/bin/env bats
# What a VMM is confined to, as the kernel reports it.
# shellcheck disable=SC2016,SC2209

load ../lib/helpers
load ../lib/vm

boot_once() {
  choose_machine
  aenv-pull "oci:$(busybox_image)" --name base >/dev/null
  aenv-vm start base --memory 128M >/dev/null
}

setup_file() {
  if [[ -d $BUILD/libexec/aenv/kernel ]] && command -v qemu-system-x86_64 >/dev/null; then seed_state boot_once; fi
}

setup() {
  common_setup
  needs qemu-system-x86_64
  needs_kernel
  choose_machine
  export AENV_MEMORY=128M
}

needs_root_with_namespaces() {
  if ((EUID != 0)) || ! unshare --mount --pid --net --fork true; then skip "this needs root, with namespaces"; fi
}

# fact VM KEY [PREFIX...]
fact() { "${@:3}" aenv-vm inspect "$1" | jq -r ".runtime.$2"; }

# pid_of VM vmm|supervisor
pid_of() { jq -r ".$2 | split(\"/\")[0]" "$AENV_STATE_DIR/vms/$1/vm.json"; }

# status_of PID FIELD
status_of() { awk -v field="$2:" '$1 == field { print $2 }' "/proc/$1/status"; }

assert_unprivileged() {
  assert_equal "$(status_of "$1" Seccomp) $(status_of "$1" NoNewPrivs)" '2 1'
  assert_equal "$(status_of "$1" CapEff) $(status_of "$1" CapPrm)" '0000000000000000 0000000000000000'
}

assert_jailed() {
  local kind
  for kind in ipc mnt net pid uts; do
    assert_differs "$(readlink "/proc/$1/ns/$kind")" "$(readlink "/proc/self/ns/$kind")"
  done
  # By its name alone: root may not look at another user's FUSE file.
  compgen -G "/proc/$1/root/vm/disk[0]"
  refute test -e "/proc/$1/root$AENV_STATE_DIR"
  refute test -e "/proc/$1/root/etc/passwd"
  refute test -e "/proc/$1/root/proc"
  # Firecracker writes its sockets and snapshots to its root, a tmpfs of a limited size.
  local root=ro
  if [[ $TEST_FIRECRACKER ]]; then
    grep -qE '^([^ ]+ ){4}/ .* - tmpfs aenv .*size=' "/proc/$1/mountinfo"
    root=rw
  fi
  assert_equal "$(awk '$5 == "/" || $5 == "/usr" || $5 == "/vm/memory" { print substr($6, 1, 2) }' \
    "/proc/$1/mountinfo" | xargs)" "$root ro ro"
}

# assert_forks VM [PREFIX...]: the supervisor can still read the VMM's memory.
assert_forks() {
  local clone
  "${@:2}" aenv-vm exec "$1" -- sh -c 'echo kept >/dev/shm/note'
  clone=$("${@:2}" aenv-fork "$1")
  assert_equal "$("${@:2}" aenv-vm exec "$clone" -- cat /dev/shm/note)" kept
}

# without FEATURES COMMAND...: as on a host that lacks "namespaces", "landlock" or both.
without() { "$BUILD/tests/tools/forbid" "$@"; }

needs_landlock() {
  : >shared
  if without namespaces "$BUILD/tests/tools/probe-enclosure" auto 2>&1 | grep -q 'offers no Landlock'; then
    skip "this kernel has no Landlock"
  fi
}

# probe SETTING [PREFIX...]: prints what a program in a VMM's place manages to do to sockets, a process and a shared
# file that are made for it.
probe() {
  echo 'the memory' >shared
  chmod 644 shared
  "${@:2}" "$BUILD/tests/tools/probe-enclosure" "$1" | xargs
  [[ $(<shared) == 'the memory' && $(stat -c %a shared) == 644 ]] || echo 'the shared file has changed'
}

@test "root's VMMs each have a user, namespaces and files of their own, and no privilege or environment" {
  needs_root_with_namespaces
  vm=$(SECRET=hunter2 aenv-vm start base)
  other=$(aenv-vm start base)
  pid=$(pid_of "$vm" vmm)
  assert_unprivileged "$pid"
  assert_jailed "$pid"
  refute grep -qa hunter2 "/proc/$pid/environ"
  uid=$(status_of "$pid" Uid)
  ((uid > 65535))
  assert_equal "$(status_of "$pid" Gid)/$(status_of "$pid" Groups)" "$uid/"
  assert_differs "$uid" "$(status_of "$(pid_of "$other" vmm)" Uid)"
  succeeds aenv-vm inspect "$vm"
  assert_json '.runtime | .vmm_uid == $uid and .vmm_namespaces == "ipc mnt net pid uts" and .vmm_files == "own"
    and .vmm_seccomp == "filter" and .vmm_capabilities == "none"' --arg uid "$uid"
}

@test "changed pages are found in the same way as without confinement" {
  free=$(AENV_CONFINEMENT=OFF aenv-vm start base)
  assert_equal "$(fact "$free" confinement) $(fact "$free" vmm_files)" 'off all'
  assert_equal "$(status_of "$(pid_of "$free" vmm)" Uid)" "$EUID"
  vm=$(aenv-vm start base)
  assert_forks "$vm"
  assert_forks "$free"
  assert_equal "$(fact "$vm" changed_pages_by)" "$(fact "$free" changed_pages_by)"
}

@test "the limits shown are in force, and their cgroups go with the VM however it ends" {
  vm=$(aenv-vm start base)
  [[ $(fact "$vm" confinement) != *'no limit'* ]] || skip "this user cannot make cgroups"
  group=$(fact "$vm" vmm_cgroup)
  # Firecracker also has room for a snapshot of the memory and the devices.
  mib=642
  if [[ $TEST_FIRECRACKER ]]; then mib=$((mib + 128 + 16)); fi
  limits=''
  for folder in $(cgroups_named "$group"); do
    assert_equal "$(sort -u "$folder/cgroup.procs")" "$(pid_of "$vm" vmm)"
    for file in "$folder"/{memory.{limit_in_bytes,max},cpu.{cfs_quota_us,max},pids.max}; do
      if [[ -e $file ]]; then limits+=$(cut -d' ' -f1 "$file")$'\n'; fi
    done
  done
  assert_equal "$(printf %s "$limits" | sort -n | xargs)" "129 200000 $((mib << 20))"
  assert_equal "$(fact "$vm" vmm_process_limit) $(fact "$vm" vmm_cpu_limit)" '129 2'
  assert_equal "$(fact "$vm" vmm_memory_limit_bytes)" $((mib << 20))

  aenv-vm pause "$vm"
  prints_nothing cgroups_named "$group"
  aenv-vm resume "$vm"
  group=$(fact "$vm" vmm_cgroup)
  aenv-vm rm "$vm"
  prints_nothing cgroups_named "$group"

  vm=$(aenv-vm start base)
  group=$(fact "$vm" vmm_cgroup)
  pid=$(pid_of "$vm" vmm)
  kill -KILL "$(pid_of "$vm" supervisor)"
  wait_for 10 process_gone "$pid"
  aenv-vm rm "$vm"
  prints_nothing cgroups_named "$group"
}

@test "a user who is not root gets a user namespace" {
  seeded=$AENV_STATE_DIR
  become_user
  as_user unshare --map-root-user --mount mount -t tmpfs none /tmp || skip "this host has no user namespaces"
  cp -a "$seeded" "$AENV_STATE_DIR"
  chown -R "$(as_user id -u)" "$AENV_STATE_DIR"
  vm=$(as_user aenv-vm start base)
  pid=$(pid_of "$vm" vmm)
  assert_unprivileged "$pid"
  assert_jailed "$pid"
  assert_equal "$(fact "$vm" vmm_namespaces as_user)" 'ipc mnt net pid user uts'
  assert_equal "$(fact "$vm" vmm_uid as_user)" "$(as_user id -u)"
  assert_forks "$vm" as_user
}

@test "where namespaces are forbidden the rest holds and inspect says so, unless confinement is strict" {
  needs_root_with_namespaces
  needs_landlock
  [[ -z $TEST_FIRECRACKER ]] || skip "without CAP_SYS_ADMIN root has neither ublk nor FUSE for Firecracker's disks"
  # As in a container. Without CAP_SETFCAP, root cannot be root in a user namespace either.
  restricted=(setpriv --bounding-set '-sys_admin,-sys_ptrace,-setfcap')
  export AENV_MEMORY_EXPORT=file
  aenv-vm start base >/dev/null
  vm=$("${restricted[@]}" aenv-vm start base)
  pid=$(pid_of "$vm" vmm)
  assert_unprivileged "$pid"
  assert_equal "$(readlink "/proc/$pid/ns/mnt")" "$(readlink /proc/self/ns/mnt)"
  succeeds aenv-vm inspect "$vm"
  assert_json '.runtime | .vmm_namespaces == "none" and .vmm_uid == "0" and .vmm_files == "landlock"
    and (.confinement | startswith("partial: no namespaces"))'
  assert_forks "$vm" "${restricted[@]}"
  # It may not connect to anything, and still finds its disk again.
  aenv-ublkd restart
  aenv-vm exec "$vm" -- sh -c 'echo written >/file; sync'
  run "${restricted[@]}" aenv doctor
  assert_contains "$output" 'no namespaces'

  before=$(aenv-vm ls -q)
  AENV_CONFINEMENT=strict fails 1 'strict, and the VMM would have no namespaces' "${restricted[@]}" aenv-vm start base
  assert_equal "$(aenv-vm ls -q)" "$before"
}

@test "a VMM cannot read the user's files or open a network socket" {
  local real=qemu-system-x86_64
  mkdir bin lib
  # A VMM sees the lib beside its bin.
  if [[ $TEST_FIRECRACKER ]]; then real=$PWD/lib/firecracker && cp "$TEST_FIRECRACKER" "$real"; fi
  echo hunter2 >secret
  chmod -R a+rX .
  cat >bin/vmm <<EOF
#!/bin/bash
if [[ \$1 != --version ]]; then
  if read -r word <'$PWD/secret'; then echo "read \$word"; else echo 'no file'; fi
  : </dev/udp/127.0.0.1/9
fi
exec '$real' "\$@"
EOF
  chmod 755 bin/vmm
  needs_private_network
  export "AENV_${AENV_VMM^^}=$PWD/bin/vmm"
  vm=$(in_network aenv-vm start base)
  assert_contains "$(aenv-vm logs "$vm")" 'no file'
  assert_contains "$(aenv-vm logs "$vm")" 'socket: Function not implemented'
  vm=$(AENV_CONFINEMENT=off in_network aenv-vm start base)
  assert_contains "$(aenv-vm logs "$vm")" 'read hunter2'
}

@test "with or without namespaces, a VMM reaches no socket or process of its user's, and cannot change shared memory" {
  assert_equal "$(probe auto)" 'read own-signal'
  needs_landlock
  assert_equal "$(probe auto without namespaces)" 'read own-signal'
}

@test "without namespaces, a VMM that needs tkill still signals no other process, or is refused" {
  needs_landlock
  run without namespaces "$BUILD/tests/tools/probe-enclosure" auto tkill
  # Naming a descriptor's owner succeeds, but the kernel then sends it no signal.
  [[ $(xargs <<<"$output") == 'read own-signal sigio' || $output == *'before Linux 6.12'* ]]
}

@test "an unconfined VMM manages all of that, but on a copy of the memory" {
  succeeds probe off
  for attempt in connect abstract datagram paired-datagram kill tgkill tkill sigio proc chmod write map truncate unlink; do
    assert_contains " $output " " $attempt "
  done
  refute grep changed <<<"$output"
}

@test "where nothing can confine a VMM, a start is refused unless confinement is off" {
  [[ -z $TEST_FIRECRACKER ]] || skip "Firecracker's network card needs namespaces"
  export AENV_MEMORY_EXPORT=file
  fails 1 'nothing here can confine the VMM: it would have no namespaces' without namespaces,landlock aenv-vm start base
  # shellcheck disable=SC2154
  assert_contains "$stderr" 'export AENV_CONFINEMENT=off'
  no_vms
  run -1 --separate-stderr without namespaces,landlock aenv doctor --json
  assert_json '.[] | select(.part == "confinement") | .grade == "MISSING" and (.advice | contains("no Landlock"))'
  AENV_CONFINEMENT=off succeeds without namespaces,landlock aenv run base -- true
}

@test "a VM keeps strict through a pause and a fork, and never wakes less confined than it slept" {
  needs_root_with_namespaces
  needs_landlock
  [[ -z $TEST_FIRECRACKER ]] || skip "Firecracker's network card needs namespaces"
  export AENV_MEMORY_EXPORT=file
  aenv-vm start base --name sleeper --idle 1s
  [[ $(fact sleeper confinement) != *'no limit'* ]] || skip "this user cannot make cgroups"
  AENV_CONFINEMENT=strict aenv-vm start base --name strict
  aenv-vm pause strict
  fails 1 'confinement is strict' without namespaces aenv-vm resume strict
  assert_equal "$(fact "$(AENV_CONFINEMENT=off aenv-fork strict)" confinement)" full

  wait_for 60 state_is sleeper paused
  aenv-vm ttl sleeper --idle 1h
  fails 125 'less confined than before the VM slept' without namespaces aenv-vm exec sleeper -- true
  AENV_CONFINEMENT=off aenv-vm exec sleeper -- true
  assert_equal "$(fact sleeper confinement)" full
}

@test "a strict umask keeps nothing from the VMM" {
  umask 077
  assert_forks "$(AENV_MEMORY_EXPORT=file aenv-vm start base)"
}

@test "an unknown kind of confinement is a usage error" {
  AENV_CONFINEMENT=some fails 2 "AENV_CONFINEMENT: 'some' is not one of auto, strict, off" aenv-vm start base
}
