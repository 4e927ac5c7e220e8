#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

# hook PATH SCRIPT
hook() {
  export AENV_HOOKS=$PWD/hooks LOG=$PWD/log
  mkdir -p "$(dirname "hooks/$1")"
  printf '#!/bin/sh\n%s\n' "$2" >"hooks/$1"
  chmod +x "hooks/$1"
}

log_events() {
  for event in start resume stop; do hook "$event/10-log" 'echo $1 "$AENV_VM_NAME" $AENV_STOP_REASON >>"$LOG"'; done
}

logged() {
  [[ $(paste -sd, log) == "$1" ]]
}

@test "hooks run in order at start, resume and stop, and can use the VM" {
  log_events
  hook start/20-token 'jq -r .labels.job | aenv-vm exec -i "$2" -- tee /token'
  hook start/30-old~ 'exit 1'
  echo 'Not a program.' >hooks/start/README
  succeeds aenv-vm start box --name a --label job=7
  assert_equal "$(guest a 'cat /token')" 7
  aenv-vm pause a
  aenv-vm resume a
  # The stop belongs to the start, whoever ends the VM.
  AENV_HOOKS=none aenv-vm rm a
  logged "start a,stop a paused,resume a,stop a removed"
}

@test "every way of ending runs the stop hooks once" {
  log_events
  aenv-vm start box --name a --idle 200ms
  wait_for 90 logged "start a,stop a paused"
  aenv-vm ttl a --idle none
  guest a true
  aenv-vm ttl a 100ms --on-ttl remove
  wait_for 60 logged "start a,stop a paused,resume a,stop a removed"

  rm log
  aenv-vm start box --name b
  kill -KILL "$(field b .vmm_pid)"
  wait_for 60 logged "start b,stop b failed"
  aenv-vm start box --name c
  kill -KILL "$(field c .supervisor_pid)"
  wait_for 30 state_is c lost
  aenv-vm rm b c
  logged "start b,stop b failed,start c,stop c lost"
}

@test "a VM does not fall asleep under a slow hook" {
  log_events
  for event in start resume; do hook "$event/20-slow" 'sleep 1.5; echo done >>"$LOG"'; done
  aenv-vm start box --name a --idle 1ms
  wait_for 90 logged "start a,done,stop a paused"
  aenv-vm resume a
  wait_for 90 logged "start a,done,stop a paused,resume a,done,stop a paused"
}

@test "a failing hook undoes a start or a resume, and is only a warning at a stop" {
  hook stop 'echo stopped >>"$LOG"; echo "no such lease"; exit 3'
  hook resume 'exit 1'
  aenv-vm start box --name a
  aenv-vm pause a
  fails 1 "hooks/resume exited with status 1" aenv-vm resume a
  state_is a paused
  assert_contains "$(aenv-vm logs a)" "no such lease"
  aenv-vm rm a

  hook start 'echo "quota is used up" >&2; exit 4'
  fails 1 "status 4: quota is used up" aenv-vm start box
  hook start 'sleep 1000'
  AENV_HOOK_TIMEOUT=300ms fails 1 "longer than hook-timeout" aenv-vm start box
  sed -i 's/$/\r/' hooks/start
  fails 1 "CRLF" aenv-vm start box
  AENV_HOOKS=missing fails 2 "no folder 'missing'" aenv-vm start box
  no_vms

  rm hooks/start
  aenv-vm start box --name b
  fails 0 "status 3: no such lease" aenv-vm rm b
  no_vms
}
