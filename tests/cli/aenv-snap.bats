#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

# holds_only_changes METHOD
holds_only_changes() {
  aenv-vm start box --name a
  guest a 'head -c $((32 << 20)) /dev/urandom >/dev/shm/held; head -c $((4 << 20)) /dev/urandom >/file'
  succeeds aenv-snap create a --json --name first
  assert_json '.memory_bytes > 32 * 1048576 and .disk_bytes > 4 * 1048576 and .pause_ms > 0 and (.id | length == 64)'
  [[ -z $1 ]] || assert_equal "$(field a .runtime.changed_pages_by)" "$1"
  # Zeros are a change like any other.
  guest a 'dd if=/dev/zero of=/dev/shm/held bs=1M count=4 conv=notrunc; dd if=/dev/urandom of=/dev/shm/held bs=1M seek=9 count=2 conv=notrunc'
  succeeds aenv-snap create a --json --name second
  assert_json '.memory_bytes > 2 * 1048576 and .memory_bytes < 16 * 1048576 and .disk_bytes < 1048576'
  assert_equal "$(aenv run second -- md5sum /dev/shm/held /file)" "$(aenv-vm exec a -- md5sum /dev/shm/held /file)"
}

@test "a snapshot holds only what changed since the last" {
  holds_only_changes ""
}

@test "so it does where changes are found by comparison" {
  AENV_WRITE_TRACKING=off holds_only_changes comparison
}

@test "a snapshot's disk alone shows the files that were written, unless --no-sync" {
  aenv-vm start box --name a
  guest a 'echo 0 >/proc/sys/vm/dirty_writeback_centisecs; mount -o remount,commit=600 /; echo written >/file'
  aenv-snap create a --name unsynced --no-sync
  aenv-snap create a --name synced
  fails 3 "/file: no such file" aenv-lsmt get unsynced --path /file
  assert_equal "$(aenv-lsmt get synced --path /file)" written
  assert_equal "$(aenv run unsynced -- cat /file)" written
}

@test "snapshots in the middle of heavy disk and memory writes are right" {
  aenv-vm start box --name a --cpus 2
  # Each round copies new data through memory to the disk, and reads it back past the cache.
  local churn='cd /tmp; while [ ! -e /stop ]; do
      head -c 256k /dev/urandom >/dev/shm/seed$0; for i in 1 2 3 4 5 6 7 8; do cat /dev/shm/seed$0 /dev/shm/seed$0; done >/dev/shm/data$0
      dd if=/dev/shm/data$0 of=file$0 bs=64k oflag=direct status=none; mkdir -p d$0; touch d$0/$RANDOM
      dd if=file$0 bs=64k iflag=direct status=none | cmp - /dev/shm/data$0; done'
  local first second round vm
  first=$(aenv-vm exec -d a -- sh -ec "$churn" 1) second=$(aenv-vm exec -d a -- sh -ec "$churn" 2)
  wait_for 60 guest a 'test -d /tmp/d2'
  seq 4 | xargs -P2 -I{} aenv-snap create a --no-sync --name round{}
  for round in 1 2 3 4; do aenv-vm start "round$round" --name "clone$round"; done
  for vm in a clone{1..4}; do
    guest "$vm" 'touch /stop; dmesg >/log; ! grep -E "EXT4-fs error|BUG|I/O error" /log'
    aenv-vm wait "$vm" "$first"
    aenv-vm wait "$vm" "$second"
  done
  for round in 1 4; do assert_disk_is_sound "round$round"; done
}

@test "a guest with memory above 4 GiB comes back whole" {
  aenv-vm start box --name a --memory 5G --cold
  guest a 'head -c $((16 << 20)) /dev/urandom >/dev/shm/one'
  aenv-fork a --name b
  guest b 'head -c $((16 << 20)) /dev/urandom >/dev/shm/two'
  aenv-fork b --name c
  assert_equal "$(guest c 'md5sum /dev/shm/one')" "$(guest a 'md5sum /dev/shm/one')"
  assert_equal "$(guest c 'md5sum /dev/shm/two')" "$(guest b 'md5sum /dev/shm/two')"
}

@test "a snapshot that finds the disk full leaves the VM running, and the next one right" {
  ((EUID == 0)) || skip "mounting a small filesystem needs root"
  local small
  small=$(other_state small)
  mkdir "$small"
  mount -t tmpfs -o size=300M small "$small"
  cp -a "$AENV_STATE_DIR/." "$small"
  (
    trap 'aenv-vm rm --all; aenv-ublkd stop --force' EXIT
    export AENV_STATE_DIR=$small
    aenv-vm start box --name a
    aenv-snap create a --name before
    guest a 'head -c $((24 << 20)) /dev/urandom >/dev/shm/held; echo disk >/file; sync'
    head -c "$(($(df --output=avail -B1 "$small" | tail -n 1) - (8 << 20)))" /dev/zero >"$small/filler"
    fails 1 "No space left" aenv-snap create a --name before
    fails 1 "No space left" aenv-vm pause a
    assert_equal "$(aenv-snap ls -q | wc -l)" 1
    rm "$small/filler"
    aenv-snap create a --name after
    assert_equal "$(aenv run after -- md5sum /dev/shm/held /file)" "$(aenv-vm exec a -- md5sum /dev/shm/held /file)"
    aenv-store fsck
  ) 3>&- &
  local status=0
  wait $! || status=$?
  umount -l "$small"
  assert_equal "$status" 0
}

@test "a snapshot command that is killed leaves the guest running and the store sound" {
  aenv-vm start box --name a
  local delay id
  for delay in 0.005 0.02 0.05 0.1 0.2; do
    guest a "head -c $((2 << 20)) /dev/urandom >/dev/shm/$delay; echo $delay >>/file"
    id=$(timeout -s KILL "$delay" aenv-snap create a --name last || (($? == 137)))
    [[ -z $id ]] || aenv run "$id" -- test -e "/dev/shm/$delay"
  done
  aenv-snap create a --name last
  assert_equal "$(aenv run last -- sh -c 'md5sum /dev/shm/* /file')" "$(guest a 'md5sum /dev/shm/* /file')"
  succeeds aenv-store fsck
}

@test "deep stacks are merged while the guest runs, and squash flattens them" {
  aenv-vm start box --name a
  local round
  for round in {1..36}; do
    guest a "echo $round >>/count; echo $round >>/dev/shm/count"
    aenv-snap create a --name "s$round" >/dev/null
  done
  succeeds aenv-snap inspect s36
  assert_json '(.guest.memory | length) <= 32 and (.disk | length) <= 34'
  aenv-snap squash s36 --name flat
  succeeds aenv-snap inspect flat
  assert_json '(.guest.memory | length) == 1 and (.disk | length) == 3'
  local check='echo 3 >/proc/sys/vm/drop_caches; cmp /count /dev/shm/count; cat /count'
  assert_equal "$(guest a "$check")" "$(seq 36)"
  assert_equal "$(aenv run s20 -- sh -ec "$check")" "$(seq 20)"
  aenv-vm rm a
  aenv-snap rm s{1..36}
  assert_equal "$(aenv run flat -- sh -ec "$check")" "$(seq 36)"
  fails 3 "is an image" aenv-snap squash box
}

@test "snapshots are listed as a family, and outlive their parents" {
  aenv-vm start box --name a
  aenv-snap create a --name one
  aenv-vm start one --name b
  guest b 'echo b >/file'
  aenv-vm pause b
  aenv-snap create b --name left
  state_is b paused
  aenv-snap create a --name right
  succeeds aenv-snap tree
  assert_equal "$(sed -E 's/[0-9a-f]{12} //; s/  (image|\+).*//' <<<"$output")" $'box\n└─ one\n   ├─ left\n   └─ right'
  succeeds aenv-snap ls --json
  assert_json '[.[].names[]] == ["one", "left", "right"] and .[1].parent == .[0].id'
  fails 3 "is an image" aenv-snap rm box
  fails 2 "cannot be a name" aenv-snap create a --name ../x
  aenv-vm rm a
  aenv-store rm box one right
  assert_contains "$(aenv-snap tree)" "(removed)"
  assert_equal "$(aenv run left -- cat /file)" b
  aenv-snap rm left
  aenv-vm resume b
  assert_equal "$(guest b 'cat /file')" b
}

@test "a snapshot that this host cannot run says why, and offers its disk" {
  aenv-vm start box --name a
  local id
  id=$(aenv-snap create a)
  cp "$AENV_STATE_DIR/snapshots/$id.json" original
  edit() {
    jq "$1" original >edited
    id=$(jq -cjS 'del(.origin)' edited | sha256sum | cut -c1-64)
    mv edited "$AENV_STATE_DIR/snapshots/$id.json"
  }
  edit '.guest.machine.cpu_features += ["warp_drive"]'
  fails 1 "needs a processor with warp_drive" aenv-vm start "$id"
  assert_contains "$stderr" "--cold"
  edit '.guest.machine.vmm_version = "99.1.0"'
  fails 1 "99.1" aenv-vm start "$id"
  edit '.guest.machine.vmm = "other"'
  fails 1 "'other'" aenv-vm start "$id"
  edit '.guest.machine.type += ",dumpdtb=out"'
  fails 4 "as the machine type" aenv-vm start "$id"
  edit '.guest.machine.cpus = 100000'
  fails 4 "100000 CPUs" aenv-vm start "$id"
  fails 4 "100000 CPUs" aenv-vm start "$id" --cold
  edit '.guest.drives = [{mount_path: "/a/..", read_only: false, layers: .disk}]'
  fails 4 "mounts a drive at '/a/..'" aenv-vm start "$id" --cold
  edit '.guest.device_state_bytes = 100'
  run aenv-vm start "$id"
  assert_equal "$status ${#lines[@]}" "1 1"
  assert_equal "$(aenv-vm ls -q | wc -l)" 1
  succeeds aenv run "$id" --cold -- true
}

@test "writes are tracked wherever the host can, in a guest that booted as in one that was restored" {
  needs_qemu
  run -0 aenv doctor
  [[ $output =~ changed\ pages\ +tracking ]] || skip "this kernel cannot track writes"
  for vm in "$(aenv-vm start box --cold)" "$(aenv-vm start box)"; do
    aenv-snap create "$vm"
    assert_equal "$(field "$vm" .runtime.changed_pages_by)" tracking
  done
}

@test "--trace says where the time of a start, a snapshot and a fork went, and leaves stdout alone" {
  # traces STEP COMMAND...
  traces() {
    run --separate-stderr "${@:2}" --trace
    [[ $status == 0 && $output =~ ^[0-9a-f$'\n']+$ ]] || complain "expected IDs"
    assert_contains "$stderr" " ms  $1"
    awk '/ ms  in all$/ { whole = $2; next } { sum += $2 } END { exit !(whole > 0 && (sum - whole) ^ 2 < 0.04) }' <<<"$stderr" ||
      complain "expected the steps to add up"
  }
  traces "the guest waking" aenv-vm start box --name a
  traces "syncing the layers" aenv-snap create a
  traces "paused: cutting the disks" aenv-fork a -n 2
  assert_contains "$stderr" "the guest waking"
  fails 125 "--trace does not go with --matrix" aenv-fork a --trace --matrix none.yaml -- true
}
