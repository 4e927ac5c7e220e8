# shellcheck shell=bash disable=SC2034,SC2154
# For tests that run guests. Each starts with the busybox image as "box", already booted once. With
# AENV_TEST_FIRECRACKER=PATH the guests run on that program.

# A test has no AENV_ variables left by now. It inherits this from the process that runs its whole file.
: "${TEST_FIRECRACKER=${AENV_TEST_FIRECRACKER-}}"
export TEST_FIRECRACKER

choose_machine() {
  export AENV_MEMORY=256M AENV_VMM=qemu
  if [[ -n ${NESTED_GUEST-} ]]; then export AENV_BOOT_TIMEOUT=5m; fi
  if [[ -n $TEST_FIRECRACKER ]]; then export AENV_VMM=firecracker AENV_FIRECRACKER=$TEST_FIRECRACKER; fi
}

boot_box() {
  local shared=$BATS_RUN_TMPDIR/booted-box
  choose_machine
  {
    flock 8
    if [[ ! -e $shared ]]; then
      aenv-pull "oci:$(busybox_image)" --name box
      aenv run box -- true
      aenv-ublkd stop
      cp -a "$AENV_STATE_DIR" "$shared"
    else
      cp -a "$shared" "$AENV_STATE_DIR"
    fi
  } 8>"$shared.lock"
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq
  seed_state boot_box
}

setup() {
  common_setup
  choose_machine
}

needs_qemu() {
  [[ -z $TEST_FIRECRACKER ]] || skip "only QEMU does this"
}

# use_qemu 7|10|11: from here on, guests run on that major version.
use_qemu() {
  needs_qemu
  AENV_QEMU=$("$ROOT/tests/lib/fetch-qemu" --if-cached "$1") || skip "QEMU $1 is not at hand; run tests/lib/fetch-qemu $1"
  export AENV_QEMU
}

# guest VM SCRIPT: runs shell text there.
guest() {
  aenv-vm exec "$1" -- sh -ec "$2"
}

# field VM FILTER
field() {
  local -
  set -o pipefail
  aenv-vm inspect "$1" | jq -r "$2"
}

state_is() {
  [[ $(field "$1" .state) == "$2" ]]
}

no_vms() {
  prints_nothing aenv-vm ls -q
}

# cgroups_named NAME: other cgroups may vanish during the search, for which find has the status 1.
cgroups_named() {
  [[ $1 ]] || return
  find /sys/fs/cgroup -type d -name "$1" || (($? == 1))
}

# private_kib PID
private_kib() {
  awk '/^(Anonymous|Swap):/ { kib += $2 } END { print kib }' "/proc/$1/smaps_rollup"
}

# assert_disk_is_sound REF: e2fsck finds nothing wrong once the journal is replayed.
assert_disk_is_sound() {
  needs e2fsck
  aenv-lsmt cat "$1" -o disk.raw
  e2fsck -p -E journal_only disk.raw >/dev/null
  e2fsck -fn disk.raw
  rm disk.raw
}

# assert_status EXPECTED PID: of a background job. Fails only after printing both.
assert_status() {
  local actual=0
  wait "$2" || actual=$?
  assert_equal "$actual" "$1"
}
