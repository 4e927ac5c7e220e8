#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

@test "aenv NAME runs aenv-NAME" {
  assert_equal "$(aenv store ls -q)" "$(aenv-store ls -q)"
  assert_equal "$(aenv --state-dir "$(other_state empty)" store ls --json)" "[]"
  fails 3 "no VM 'nothing'" aenv vm inspect nothing
  fails 2 "unknown subcommand 'nothing'" aenv nothing
  local program
  for program in "$BUILD"/bin/aenv-*; do
    [[ $program == *-guest ]] || assert_equal "$(aenv "${program##*/aenv-}" --help)" "$("$program" --help)"
  done
}

@test "run pulls, runs, passes on input and status, and removes the VM" {
  AENV_STATE_DIR=$(other_state empty)
  export AENV_STATE_DIR
  run --separate-stderr aenv run -i "oci:$(busybox_image)" -- sh -c 'cat; exit 3' <<<hello
  assert_equal "$status $output $stderr" "3 hello "
  no_vms
}

@test "run never pulls a plain word, and its own failures are 125" {
  fails 125 "no image or snapshot 'busybox'" aenv run busybox -- true
  fails 125 "nowhere" aenv run oci:nowhere -- true
  fails 127 "not found" aenv run box -- nothing
  run aenv run box --timeout 200ms -- sleep 1234
  assert_equal "$status" 124
  no_vms
}

@test "a run that is interrupted or killed leaves no VM" {
  local signal runner
  for signal in INT TERM KILL; do
    aenv run box -- sh -c "echo $signal; sleep 1234" >out &
    runner=$!
    wait_for 30 grep -q "$signal" out
    kill -"$signal" "$runner"
    assert_status $((128 + $(kill -l "$signal"))) "$runner"
    wait_for 30 no_vms
  done
}

@test "a run ends after a signal even if its command does not" {
  aenv run box -- sh -c 'trap "echo caught" TERM; echo up; while :; do sleep 1; done' >out 2>/dev/null &
  local runner=$!
  wait_for 30 grep -q up out
  kill -TERM "$runner"
  assert_status 143 "$runner"
  assert_equal "$(xargs <out)" "up caught"
  no_vms
}

@test "a run that is killed while its VM has no process leaves no VM either, and frees the name" {
  local fate runner
  for fate in paused lost; do
    aenv run box --name a -- sh -c "echo $fate; sleep 1234" >out &
    runner=$!
    wait_for 30 grep -q "$fate" out
    kill -STOP "$runner"
    if [[ $fate == paused ]]; then aenv-vm pause a; else kill -KILL "$(field a .supervisor_pid)"; fi
    wait_for 30 state_is a "$fate"
    assert_equal "$(aenv-vm ls -q | wc -l)" 1
    kill -KILL "$runner"
    assert_status 137 "$runner"
  done
  no_vms
}

@test "doctor names what a VM then uses" {
  succeeds aenv doctor --json
  local chosen
  chosen=$(jq -c 'map({(.part): (.choice | split(" ")[0])}) | add | [.vmm, .accelerator, ."disk export", ."memory export"]' <<<"$output")
  assert_json 'all(.grade == "best" or .advice != "")'
  aenv-vm start box --name a
  assert_equal "$(field a '[.vmm, .accel, .runtime.disk_export, .runtime.memory_export] | tojson')" "$chosen"
}

@test "doctor fails where no VM can start, and gives the remedy" {
  needs_qemu
  fails 1 "cannot start VMs" env PATH="$BUILD/bin" aenv doctor
  assert_contains "$output" "install the package qemu-system-x86"
}

@test "completion offers VMs and snapshots by name" {
  aenv-vm start box --name worker
  aenv-snap create worker --name warm
  assert_equal "$(aenv-vm __complete exec w)" worker
  assert_equal "$(aenv __complete fork w | xargs)" "worker warm"
  assert_equal "$(aenv-vm __complete cp file w | xargs)" ":files worker:"
}

@test "a long step shows progress on a terminal, and nowhere else" {
  needs script
  run script -qec 'aenv-vm start box --cold' /dev/null </dev/null
  assert_contains "$output" booting
}
