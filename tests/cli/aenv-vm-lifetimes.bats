#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

names() {
  aenv-vm ls --json "$@" | jq -r 'map(.name) | join(" ")'
}

# Nothing is asked of aenv, so that only the VM itself can have done it.
folder_gone() {
  [[ ! -e $AENV_STATE_DIR/vms/$1 ]]
}

# As a power cut does, but for what the host's cache holds.
crash() {
  local supervisor vmm
  supervisor=$(field "$1" .supervisor_pid) vmm=$(field "$1" .vmm_pid)
  kill -KILL "$supervisor"
  wait_for 30 process_gone "$vmm"
}

# cpu_centiseconds PID: user and system time together.
cpu_centiseconds() {
  local stat fields
  read -r stat <"/proc/$1/stat" || return
  read -ra fields <<<"${stat##*) }"
  echo $((fields[11] + fields[12]))
}

# has_computed_until PID CENTISECONDS
has_computed_until() {
  local used
  used=$(cpu_centiseconds "$1") && ((used >= $2))
}

@test "labels choose exactly a job's own VMs, and forks inherit them" {
  aenv-vm start box --name a --label job=1 --label 'note=x="y", $z'
  aenv-fork a --name a-child --label role
  aenv-fork a --name b --label job=10
  assert_equal "$(field a-child .labels.note)" 'x="y", $z'
  assert_equal "$(names --filter label=job=1)" "a a-child"
  assert_equal "$(names --filter LABEL=job --filter label=role)" a-child
  assert_equal "$(names --filter 'name=a*' --filter state=Running)" "a a-child"
  prints_nothing names --filter state=paused

  # Unset variables must not widen a filter.
  succeeds aenv-vm rm --filter label=job=
  for filter in '' label= label==1 name= job=1; do fails 2 "is not a filter" aenv-vm rm --filter "$filter"; done
  fails 2 "is not a state" aenv-vm ls --filter state=asleep
  fails 2 "not both" aenv-vm rm b --filter label=job=1
  fails 2 "has no key" aenv-vm start box --label =1
  fails 2 "control character" aenv-vm start box --label $'a=\e[2J'
  fails 2 "control character" aenv-vm start box --label $'a=\e[2J' --label a=b
  succeeds aenv-vm rm --filter label=job=1 --dry-run
  assert_equal "${#lines[@]}" 2
  succeeds aenv-vm rm --filter label=job=1
  assert_equal "$(names)" b
}

@test "a guest reads its own ID and metadata, and its disk holds neither" {
  local parent child
  parent=$(aenv-vm start box --name a --label 'job=é "1"')
  child=$(aenv-fork a)
  assert_equal "$(guest a 'cat /dev/aenv/id')" "$parent"
  succeeds aenv-vm exec "$child" -u 1000 -- cat /dev/aenv/metadata.json
  assert_json '.id == $id and .name == null and .labels.job == "é \"1\""' --arg id "$child"
  aenv-snap create a --name ready
  fails 3 "" aenv-lsmt ls ready --path /dev/aenv
}

@test "at its deadline a VM pauses, and tells the command that waits for it" {
  aenv-vm start box --name a --ttl 1h
  (($(aenv-vm ttl a) > 3000))
  aenv-vm exec a -- sh -c 'echo kept >/dev/shm/file; echo began; sleep 1000' >out 2>err &
  local command=$!
  wait_for 60 test -s out
  aenv-vm ttl a 200ms
  assert_status 125 "$command"
  assert_contains "$(<err)" "its time ran out"
  assert_equal "$(field a '[.state, .paused_by] | join(" ")')" "paused ttl"
  fails 125 "its time ran out" aenv-vm exec a -- true

  # The clock is stopped, so this cannot remove it.
  aenv-vm ttl a 2h --on-ttl remove
  assert_equal "$(aenv-vm ttl a)" 7200
  aenv-vm resume a
  assert_equal "$(guest a 'cat /dev/shm/file')" kept
  aenv-vm ttl a none
  assert_equal "$(aenv-vm ttl a)" none

  fails 2 "write none" aenv-vm ttl a 0
  fails 2 "neither pause nor remove" aenv-vm start box --ttl 1h --on-ttl kill
  fails 2 "needs --ttl" aenv-vm start box --on-ttl remove
}

@test "at its deadline a VM is removed, even if it is asleep" {
  local vm
  vm=$(aenv-vm start box --ttl 500ms --on-ttl remove)
  wait_for 60 folder_gone "$vm"

  vm=$(aenv-vm start box --name sleeper --idle 200ms --ttl 1h --on-ttl remove)
  wait_for 90 state_is sleeper paused
  aenv-vm ttl sleeper 100ms
  gc_removes_it() { aenv-store gc && folder_gone "$vm"; }
  wait_for 30 gc_removes_it
}

@test "a VM goes with the command that runs it, even if it was paused and resumed meanwhile" {
  aenv run box --name a -- sh -c 'echo up; sleep 1000' >up &
  local command=$! vm
  wait_for 60 test -s up
  vm=$(field a .id)
  aenv-vm pause a
  aenv-vm resume a
  guest a true
  kill -KILL "$command"
  wait_for 30 folder_gone "$vm"
}

@test "an idle VM sleeps, wakes on use, and stays awake while it is used or computes" {
  aenv-vm start box --name a
  local job first second
  job=$(aenv-vm exec -d a -- sh -c 'until [ -e /stop ]; do :; done')
  aenv-vm ttl a --idle 1s
  first=$(field a .vmm_pid)
  # The VMM must live to use three more seconds of CPU, which takes at least three times the limit.
  wait_for 60 has_computed_until "$first" $(($(cpu_centiseconds "$first") + 300))
  guest a 'touch /stop; echo kept >/dev/shm/file; sleep 3'
  assert_equal "$(field a .vmm_pid)" "$first"

  wait_for 90 state_is a paused
  assert_equal "$(field a .paused_by)" idle
  wait_for 30 process_gone "$first"
  guest a 'cat /dev/shm/file' >one &
  first=$!
  aenv-vm cp a:/dev/shm/file two &
  second=$!
  aenv-vm wait a "$job"
  assert_status 0 "$first"
  assert_status 0 "$second"
  assert_equal "$(cat one two)" $'kept\nkept'

  # Only a request gives a VM more time once its own has run out.
  wait_for 90 state_is a paused
  aenv-vm ttl a 1ms
  fails 125 "aenv-vm resume a" aenv-vm exec a -- true
  aenv-vm ttl a 1h
  aenv-vm resume a

  wait_for 90 state_is a paused
  aenv-vm pause a
  fails 125 "aenv-vm resume a" aenv-vm exec a -- true
}

@test "no command is lost or run twice while a VM keeps falling asleep" {
  aenv-vm start box --name a --idle 1ms
  for round in 0 1 2 3 4 5 6 7; do
    guest a "echo $round >>/dev/shm/log"
    sleep "0.$((round + 2))"
  done
  assert_equal "$(guest a 'echo $(cat /dev/shm/log)')" "0 1 2 3 4 5 6 7"
}

@test "after a crash of the host a paused VM resumes, and a lost one gives up its disk" {
  aenv-vm start box --name sleeper
  guest sleeper 'echo kept >/dev/shm/file'
  aenv-vm pause sleeper
  aenv-vm start box --name worker --drive box:/data
  guest worker 'echo one >/first'
  aenv-fork worker --name child
  guest worker 'echo two >/second; echo three >/data/third; sync'
  aenv-vm rm child
  crash worker
  aenv-ublkd stop --force
  # No file of the old boot is still open, or the same file.
  cp -r "$AENV_STATE_DIR" "$(other_state rebooted)"
  aenv-vm rm --all
  AENV_STATE_DIR=$(other_state rebooted)

  assert_equal "$(names --filter state=lost)" worker
  fails 125 "aenv-vm recover worker" aenv-vm exec worker -- true
  aenv-vm resume sleeper
  assert_equal "$(guest sleeper 'cat /dev/shm/file')" kept
  succeeds aenv-vm recover worker --name rescued
  succeeds aenv-vm recover worker --path /data/ --name data
  fails 3 "no disk at /other" aenv-vm recover worker --path /other
  aenv-vm rm worker
  aenv-store gc --older-than 0
  aenv-store fsck
  assert_equal "$(aenv-lsmt layers rescued | head -n 1)" "$(aenv-lsmt layers box | head -n 1)"
  assert_equal "$(aenv run rescued --drive data:/data -- cat /first /second /data/third)" $'one\ntwo\nthree'
  assert_disk_is_sound rescued
}

@test "a disk is recovered even if the power cut emptied the VM's record" {
  local vm
  vm=$(aenv-vm start box)
  guest "$vm" 'echo kept >/file; sync'
  crash "$vm"
  : >"$AENV_STATE_DIR/vms/$vm/vm.json"
  state_is "$vm" lost
  succeeds aenv-vm recover "$vm" --name rescued
  assert_equal "$(aenv-lsmt get rescued --path /file)" kept
}

@test "stats follow a VM's CPU, memory and I/O" {
  aenv-vm start box --name a --label job=1
  aenv-vm start box --name b
  aenv-vm pause b
  local before
  before=$(aenv-vm stats a --json | jq '.[0]')
  guest a 'head -c $((32 << 20)) /dev/zero | tr "\0" x >/dev/shm/file; head -c $((8 << 20)) /dev/shm/file >/file; sync
    dd if=/dev/vda of=/dev/null bs=1M count=4 iflag=direct status=none'
  aenv-vm exec -d a -- sh -c 'while :; do :; done'
  succeeds aenv-vm stats --json --filter label=job=1
  assert_json 'length == 1 and (.[0] | .cpu_percent > 5 and .cpu_seconds > $old.cpu_seconds and .shared_bytes > 0
    and .private_bytes - $old.private_bytes > 30 * 1048576 and .written_bytes - $old.written_bytes >= 8 * 1048576
    and .read_bytes - $old.read_bytes >= 4 * 1048576)' --argjson old "$before"
  succeeds aenv-vm stats b --json
  assert_json '.[0] | .state == "paused" and .private_bytes == 0'
  succeeds aenv-vm stats
  assert_contains "${lines[0]}" PRIVATE
}
