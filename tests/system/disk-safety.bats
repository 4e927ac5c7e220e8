#!/usr/bin/env bats
# What a guest has flushed is kept, what it has deleted is not, and it cannot take the host's last space.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

vm_folder() { echo "$AENV_STATE_DIR/vms/$(field "$1" .id)"; }

# trim VM SLOT
trim() {
  local id
  id=$(aenv-ublkd ls --json | jq -r --arg name "/disk$2" '.[] | select(.upper_folder // "" | endswith($name)) | .id')
  "$BUILD/tests/tools/trim-vm" "$(field "$1" .id)" "$id" "$2"
}

# stored REF: the bytes of all its disk's layers, whether they show or not.
stored() {
  local -
  set -o pipefail
  aenv-store inspect "$1" | jq -r '.disk[].digest | ltrimstr("sha256:")' | while read -r layer; do
    cat "$AENV_STATE_DIR/layers/$layer"
  done
}

@test "what a guest syncs just after a failed snapshot outlasts a power cut" {
  local live sum index
  aenv-volume create data --size 16M
  aenv-vm start box --name a --volume data:/data
  live=$(vm_folder a)/live
  guest a ': >/file; sync'
  # The root disk's next upper cannot be made, so the snapshot fails with the guest stopped.
  : >"$live/disk0/1.data"
  fails 1 "File exists" aenv-snap create a --no-sync
  sum=$(guest a 'dd if=/dev/urandom of=/data/file bs=64k count=1 conv=fsync status=none; md5sum </data/file')
  cp -r "$live/disk2" cut # after the root and the modules
  # An upper from another boot is believed only as far as it was flushed.
  for index in cut/*.index; do printf 'another boot' | dd of="$index" bs=1 seek=536 conv=notrunc status=none; done
  layer=$(aenv-ublkd restack "$(aenv-ublkd add --transport nbd --upper cut)")
  assert_equal "$(aenv-lsmt get cut/base-* "$layer" --path /file | md5sum)" "$sum"
}

@test "files that a guest without discards has deleted leave its snapshots and its saved disk" {
  needs_qemu
  local sum record supervisor
  aenv-vm start box --name a
  guest a 'mount -o remount,nodiscard /
    for name in first second; do yes "$name-secret" | head -c 3m >"/$name"; done
    head -c 1m /dev/urandom >/kept; sync; rm /first; sync'
  grep -qa first-secret "$(vm_folder a)/live/disk0/0.data"
  # Its blocks are written, but their allocation is in the guest's memory alone.
  guest a 'dd if=/kept of=/late bs=64k oflag=direct status=none'
  trim a 0
  aenv-snap create a --name trimmed
  stored trimmed >layers
  grep -qa second-secret layers
  refute grep -qa first-secret layers
  assert_disk_is_sound trimmed
  sum=$(guest a 'md5sum </kept')
  assert_equal "$(aenv run trimmed -- sh -c 'echo 3 >/proc/sys/vm/drop_caches; md5sum </late')" "$sum"

  # The VM is lost with a deletion and an allocation that only its journal knows of.
  guest a 'yes third-secret | head -c 3m >/third; sync; cp /kept /last; sync; rm /third; sync'
  record=$(vm_folder a)/vm.json supervisor=$(field a .supervisor_pid)
  kill -KILL "$supervisor"
  wait_for 30 state_is a lost
  aenv-vm recover a --name as-it-is
  stored as-it-is >layers
  grep -qa third-secret layers
  jq '.checkpoint.machine.vmm = "firecracker"' "$record" >changed
  cp changed "$record"
  succeeds aenv-vm recover a --name saved
  stored saved >layers
  refute grep -qa third-secret layers
  assert_equal "$(aenv-lsmt get saved --path /last | md5sum)" "$sum"
  assert_disk_is_sound saved
}

@test "a guest that fills the host's disk leaves room for another to write, be snapshotted and pause" {
  ((EUID == 0)) || skip "mounting a small filesystem needs root"
  local small status=0
  small=$(other_state small)
  mkdir "$small"
  mount -t tmpfs -o size=600M small "$small"
  cp -a "$AENV_STATE_DIR/." "$small"
  (
    trap 'aenv-vm rm --all; aenv-ublkd stop --force' EXIT
    export AENV_STATE_DIR=$small
    aenv-vm start box --name modest
    aenv-vm start box --name greedy
    head -c "$(($(df --output=avail -B1 "$small" | tail -n 1) - (64 << 20)))" /dev/zero >"$small/filler"
    exits 1 "writing '/large'" guest greedy 'dd if=/dev/zero of=/large bs=1M count=100 oflag=direct status=none'
    grep -q "kept in reserve" "$small/run/ublkd/log"
    # Nor can it take the rest with its memory.
    guest greedy 'yes | head -c 1m >/dev/shm/0; for i in $(seq 70); do cp /dev/shm/0 /dev/shm/$i; done'
    fails 1 "of disk-reserve kept for other VMs" aenv-vm pause greedy
    guest modest 'dd if=/dev/zero of=/more bs=1M count=4 status=none; echo small >/file; sync'
    aenv-snap create modest --name near-full
    aenv-vm pause modest
    assert_equal "$(aenv-lsmt get near-full --path /file)" small
    aenv-vm rm greedy
    aenv-store gc
  ) 3>&- &
  wait $! || status=$?
  umount -l "$small"
  assert_equal "$status" 0
}
