#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

@test "children of a running VM, a paused VM and a snapshot have its state, and their own writes" {
  aenv-vm start box --name a
  guest a 'echo parent | tee /file >/dev/shm/file'
  aenv-fork -n 2 a --name running
  prints_nothing aenv-snap ls -q
  aenv-snap create a --name ready
  aenv-vm pause a
  aenv-fork -n 2 a --name paused
  state_is a paused
  aenv-vm rm a
  succeeds aenv-fork -n 2 ready --name stored
  assert_equal "${#lines[@]}" 2
  local vm
  for vm in {running,paused,stored}-{1,2}; do guest "$vm" 'hostname | tee -a /file >>/dev/shm/file; sync'; done
  for vm in {running,paused,stored}-{1,2}; do
    assert_equal "$(guest "$vm" 'echo 3 >/proc/sys/vm/drop_caches; cat /file /dev/shm/file' | xargs)" "parent $vm parent $vm"
  done
  aenv-snap rm ready
  aenv-vm rm --all
  prints_nothing find "$AENV_STATE_DIR"/{vms,tmp} -type f
}

@test "clones have the right time and their own randomness from their first command" {
  aenv-vm start box --name a
  aenv-snap create a --name ready
  sleep 3
  local vm before
  for vm in $(aenv-fork -n 3 ready); do
    before=$EPOCHSECONDS
    succeeds guest "$vm" 'head -c 16 /dev/urandom | od -An -tx1; date +%s'
    ((lines[1] >= before - 1 && lines[1] <= EPOCHSECONDS))
    echo "${lines[0]}" >>drawn
  done
  assert_equal "$(sort -u drawn | wc -l)" 3
}

@test "each clone has a boot ID of its own, also once it has been read, and keeps it through a pause" {
  local vm child
  boot_id() { guest "$1" 'cat /proc/sys/kernel/random/boot_id'; }
  aenv-vm start box --name a
  boot_id a >ids
  child=$(aenv-fork a)
  boot_id "$child" >>ids
  for vm in $(aenv-fork -n 2 "$child"); do boot_id "$vm" >>ids; done
  assert_equal "$(sort -u ids | grep -cxE '[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}')" 4
  aenv-vm pause a
  aenv-vm resume a
  assert_equal "$(boot_id a)" "$(head -n 1 ids)"
  # Rootless containers mount a /proc of their own, which the kernel refuses where every /proc is partly covered.
  guest a 'unshare -r -m -p -f mount -t proc proc /proc'
}

@test "a command in progress carries on detached in the clone, and attached in the parent" {
  aenv-vm start box --name a
  guest a 'echo begun; while [ ! -e /go ]; do sleep 0.1; done; hostname; exit 4' >out &
  local client=$! job
  wait_for 20 grep -q begun out
  aenv-fork a --name b
  job=$(aenv-vm ps b --json | jq '.[] | select(.detached).id')
  guest b 'touch /go'
  run aenv-vm wait b "$job"
  assert_equal "$status $(aenv-vm logs b "$job" | xargs)" "4 begun b"
  guest a 'touch /go'
  assert_status 4 "$client"
  assert_equal "$(xargs <out)" "begun a"
}

@test "if one child cannot start, none is left" {
  aenv-vm start box --name child-6
  fails 1 "already named 'child-6'" aenv-fork -n 8 box --name child
  assert_equal "$(aenv-vm ls -q | wc -l)" 1
  fails 2 "--count" aenv-fork -n 0 box
  fails 3 "no VM, image or snapshot" aenv-fork nothing
}

@test "a fork that is killed leaves no child" {
  aenv-fork -n 60 box &
  local fork=$!
  some_vms() { (($(aenv-vm ls -q | wc -l) > 5)); }
  wait_for 60 some_vms
  kill -KILL "$fork"
  wait_for 60 no_vms
}

# With it, about one emulated clone in a hundred dies in its first moments on a busy host.
@test "an emulated kernel does without CMPXCHG16B" {
  aenv-vm start box --name a
  succeeds field a .accel
  [[ $output == tcg ]] || skip "this guest is not emulated"
  succeeds guest a 'grep ^flags /proc/cpuinfo'
  [[ $output == *" sse2 "* && $output != *" cx16 "* ]]
}

@test "a hundred children share one memory export, and each answers" {
  needs_fuse
  (($(awk '/^MemAvailable/ { print $2 }' /proc/meminfo) > 6 << 20)) || skip "this needs 6 GiB of free memory"
  aenv-fork -n 100 box >children
  assert_equal "$(aenv-ublkd ls --json | jq -c 'map(select(.writable | not).references)')" '[100]'
  xargs -P4 -I{} aenv-vm exec {} -- hostname <children >hostnames
  assert_equal "$(sort hostnames)" "$(sort children)"
}

@test "a short name means its VM or snapshot, however many IDs of the other kind begin so" {
  local digit id
  aenv-vm start box --name a
  aenv-store tag box b
  for digit in 1 2; do
    printf -v id "a%063d" "$digit"
    cp "$AENV_STATE_DIR"/images/"$(<"$AENV_STATE_DIR/names/box")".json "$AENV_STATE_DIR/images/$id.json"
    mkdir "$AENV_STATE_DIR/vms/b00000000000000$digit"
  done
  succeeds aenv-fork a
  succeeds aenv-fork b
}
