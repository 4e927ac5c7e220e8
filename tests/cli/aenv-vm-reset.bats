#!/usr/bin/env bats
# aenv-vm reset and aenv-vm tree.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

# only_these_are_left VM...: the state directory has no trace of another VM.
only_these_are_left() {
  local vm ids=()
  for vm; do ids+=("$(field "$vm" .id)"); done
  assert_equal "$(aenv-vm ls -q | sort)" "$(printf '%s\n' "${ids[@]}" | sort)"
}

@test "a reset discards the guest, keeps the VM's identity, and leaves a VM that works as any other" {
  local id job
  id=$(aenv-vm start box --name app --label team=a --ttl 1h --disk-size 80G)
  guest app 'echo old >/mark; echo old >/dev/shm/mark'
  aenv-vm exec app -- sh -c 'echo begun; sleep 600' >job.out 2>job.err &
  job=$!
  wait_for 30 grep -q begun job.out
  local before
  before=$(field app '[.id, .name, .created, .labels, .disks[0].size_bytes] | tojson')

  prints_nothing aenv-vm reset app
  assert_equal "$(field app '[.id, .name, .created, .labels, .disks[0].size_bytes] | tojson')" "$before"
  assert_equal "$(guest app 'test ! -e /mark; test ! -e /dev/shm/mark; hostname; df -m / | awk "END { print (\$2 > 75000) }"')" $'app\n1'
  (($(aenv-vm ttl app) > 3000))
  assert_status 125 "$job"
  assert_contains "$(<job.err)" "VM app has been reset"
  only_these_are_left app

  # The new guest can be snapshotted, outlasts the block daemon, and pauses.
  guest app 'echo second >/mark'
  aenv-snap create app --name second
  aenv-ublkd restart
  guest app 'echo third >/mark; sync'
  aenv-vm pause app
  aenv-vm reset app second
  assert_equal "$(guest "$id" 'cat /mark')" second
  # From now on it goes back to that snapshot, also when it is lost.
  guest app 'echo fourth >/mark'
  kill -KILL "$(field app .supervisor_pid)"
  wait_for 30 state_is app lost
  aenv-vm reset app
  assert_equal "$(guest app 'cat /mark')" second
  aenv-store fsck
  aenv-vm rm app
  prints_nothing ls "$AENV_STATE_DIR/vms"
}

@test "a fork goes back to the instant of the fork, and the tree shows who came from whom" {
  local parent child grandchild
  parent=$(aenv-vm start box --name parent)
  guest parent 'echo forked >/dev/shm/mark'
  child=$(aenv-fork parent --name child)
  grandchild=$(aenv-fork child)
  succeeds aenv-vm tree
  assert_equal "$output" "$(aenv-store inspect box | jq -r '.id[:12]') box
└─ $parent parent  running
   └─ $child child  running
      └─ $grandchild  running"

  guest child 'echo later >/dev/shm/mark'
  aenv-vm rm parent "$grandchild"
  aenv-vm pause child
  aenv-store gc --older-than 0
  aenv-vm reset child
  assert_equal "$(guest child 'cat /dev/shm/mark')" forked
  succeeds aenv-vm tree
  assert_equal "${lines[*]:1}" "└─ $parent (removed)    └─ $child child  running"
  assert_equal "$(aenv-vm tree child)" "$child child  running"
  assert_equal "$(field child .forked_from)" "$parent"
}

@test "volumes keep what was written, and a reset that fails leaves the VM as it was" {
  aenv-volume create data --size 64M
  aenv-snap create "$(aenv-vm start box --name other)" --name clean
  aenv-vm rm other
aenv-vm start box --name app --volume data:/data
  guest app 'echo kept >/data/file; echo old >/dev/shm/mark'
  aenv-snap create app --name mounted
  fails 2 '/data already has a disk' aenv-vm reset app mounted
  fails 3 nothing aenv-vm reset app nothing
  AENV_BOOT_TIMEOUT=1ms fails 1 'resetting VM app: the guest did not wake' aenv-vm reset app clean
  assert_equal "$(guest app 'cat /dev/shm/mark')" old
  only_these_are_left app

  aenv-vm reset app
  assert_equal "$(guest app 'test ! -e /dev/shm/mark; cat /data/file; echo more >>/data/file')" kept
  fails 75 'VM app is writing' aenv-vm start box --volume data:/data
  guest app sync
  kill -KILL "$(field app .supervisor_pid)"
  wait_for 30 state_is app lost
  aenv-vm reset app
aenv-vm rm app
  assert_equal "$(aenv run box --volume data:/data -- cat /data/file)" $'kept\nmore'
}

@test "a reset takes a clone from a pool, and runs the hooks under the VM's own ID" {
  local id member
  mkdir hooks
  printf '#!/bin/sh\necho "$1 $2 $AENV_STOP_REASON" >>%q\n' "$PWD/events" | tee hooks/start >hooks/stop
  chmod +x hooks/*
  export AENV_HOOKS=$PWD/hooks
  id=$(aenv-vm start box --name app)
  aenv-vm pool box --size 1
  member=$(field "$(aenv-vm pool --json | jq -r '.[0].ready[0]')" .vmm_pid)
  aenv-vm reset app
  assert_equal "$(field app .vmm_pid) $(guest app hostname)" "$member app"
  assert_equal "$(<events)" "start $id "$'\n'"stop $id reset"$'\n'"start $id "
  aenv-vm pool box --size 0
  only_these_are_left app
}
