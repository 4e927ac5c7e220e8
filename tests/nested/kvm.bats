#!/usr/bin/env bats
# Guests on KVM and ublk: under QEMU, or with AENV_TEST_FIRECRACKER=PATH under that program.
# shellcheck disable=SC2016

# Here KVM may itself be emulated.
: "${BATS_TEST_TIMEOUT:=900}"
load ../lib/helpers
load ../lib/vm
load ../lib/aenv-ublkd

use_kvm() {
  choose_machine
  export AENV_ACCEL=kvm AENV_MEMORY=128M AENV_BOOT_TIMEOUT=5m
}

boot_on_kvm() {
  use_kvm
  aenv-pull "oci:$(busybox_image)" --name box
  aenv-vm start box
}

has_devices() { [[ -w /dev/ublk-control && -w /dev/kvm ]]; }

setup_file() {
  needs_kernel
  if has_devices; then seed_state boot_on_kvm; fi
}

setup() {
  common_setup
  has_devices || skip "this host lacks ublk or KVM; use scripts/nested"
  use_kvm
}

# A process that holds a secret, and says it on request.
HOLDER='secret=$(od -An -N16 -tx1 /dev/urandom); while read -r _ </ask; do echo "$$ $secret" >/answer; done'
# What a clone must have from its parent: that process, files in memory, and files read anew from the disk.
INHERITED='echo >/ask; cat /answer; sync; echo 1 >/proc/sys/vm/drop_caches; md5sum /dev/shm/* /work/*'
CHANGE='head -c 64k /dev/urandom | tee "/work/$HOSTNAME" >"/dev/shm/$HOSTNAME"'

@test "a process, memory and files live on through three generations of snapshots and forks" {
  local parent=g0 generation expected before waiter
  aenv-vm start box --name g0
  guest g0 "mkdir /work; mkfifo /ask /answer /done; $CHANGE"
  aenv-vm exec -d g0 -- sh -c "$HOLDER"
  guest g0 'echo began; read -r word </done; echo "$word"' >waited &
  waiter=$!
  wait_for 60 grep -q began waited

  for generation in 1 2 3; do
    expected=$(guest "$parent" "$INHERITED")
    aenv-snap create "$parent" --name "s$generation"
    aenv-fork "s$generation" --name "g$generation"
    before=$EPOCHSECONDS
    succeeds guest "g$generation" "od -An -N16 -tx1 /dev/urandom; date +%s; $INHERITED; $CHANGE"
    echo "${lines[0]}" >>drawn
    ((lines[1] >= before - 2 && lines[1] <= EPOCHSECONDS))
    assert_equal "$(tail -n +3 <<<"$output")" "$expected"
    assert_equal "$(guest "$parent" "$INHERITED")" "$expected"
    if [[ $parent == g0 ]]; then
      guest g0 'echo ended >/done'
      assert_status 0 "$waiter"
      assert_equal "$(xargs <waited)" 'began ended'
    fi
    aenv-vm rm "$parent"
    parent=g$generation
  done
  assert_equal "$(sort -u drawn | wc -l)" 3
  assert_equal "$(field g3 '[.vmm, .accel, .runtime.disk_export, .runtime.confinement] | join(" ")')" "$AENV_VMM kvm ublk full"
  assert_equal "$(aenv-lsmt get s3 --path /work/g2 | md5sum)" "$(guest g3 'md5sum </work/g2')"

  local group
  group=$(field g3 .runtime.vmm_cgroup)
  aenv-vm rm g3
  prints_nothing cgroups_named "$group"
}

@test "guests on ublk carry on when the block daemon is killed and upgraded under them" {
  guest_outlives_daemon
  assert_equal "$(field b .runtime.disk_export)" ublk
}

@test "disks for which there is no ublk slot are served another way" {
  take_ublk_slots
  aenv-vm start box --name a --drive box:/data
  assert_equal "$(field a .runtime.disk_export)" "$([[ -n $TEST_FIRECRACKER ]] && echo fuse || echo nbd)"
  guest a 'echo one >/file; echo two >/data/file'
  free_ublk_slots
  aenv-fork a --name b
  assert_equal "$(field b .runtime.disk_export)" ublk
  assert_equal "$(guest b 'sync; echo 1 >/proc/sys/vm/drop_caches; cat /file /data/file' | xargs)" 'one two'
}

@test "a Firecracker guest keeps its memory above 3 GiB through two generations" {
  [[ -n $TEST_FIRECRACKER ]] || skip "this needs AENV_TEST_FIRECRACKER"
  local parent=g0 generation expected
  aenv-vm start box --name g0 --memory 3328M --cold
  for generation in 1 2; do
    expected=$(guest "$parent" 'head -c 1024k /dev/urandom >"/dev/shm/$HOSTNAME"; md5sum /dev/shm/*')
    aenv-snap create "$parent" --name "s$generation"
    aenv-vm rm "$parent"
    parent=g$generation
    aenv-fork "s$generation" --name "$parent"
    assert_equal "$(guest "$parent" 'md5sum /dev/shm/*')" "$expected"
  done
  (($(aenv-lsmt cat s2 --memory --offset 3G --length 256M | tr -d '\0' | wc -c) > 2000000))
}

@test "a Firecracker guest does not run on once the host's page cache has lost its writes" {
  [[ -n $TEST_FIRECRACKER ]] || skip "this needs AENV_TEST_FIRECRACKER"
  local small status=0
  small=$(other_state small)
  mkdir "$small"
  mount -t tmpfs -o size=300M small "$small"
  cp -a "$AENV_STATE_DIR/." "$small"
  (
    trap 'rm -f "$small/filler"; aenv-vm rm --all; aenv-ublkd stop --force' EXIT
    export AENV_STATE_DIR=$small
    aenv-vm start box --name a
    guest a 'echo flushed >/file; sync'
    head -c "$(($(df --output=avail -B1 "$small" | tail -n 1) - (1 << 20)))" /dev/zero >"$small/filler"
    # The guest may see the error before its VM is stopped. The checks below say why it was stopped.
    exits '1|125' '' guest a 'dd if=/dev/urandom of=/large bs=1M count=4 conv=fsync'
    wait_for 10 state_is a failed
    assert_contains "$(field a .failure)" "lost writes to its disk"
    rm "$small/filler"
    aenv-vm recover a --name rescued
    assert_equal "$(aenv-lsmt get rescued --path /file)" flushed
    assert_disk_is_sound rescued
  ) 3>&- &
  wait $! || status=$?
  umount -l "$small"
  assert_equal "$status" 0
}
