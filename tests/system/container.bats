#!/usr/bin/env bats
# aenv-api as the main command of a container, which here is a PID namespace: all in it dies with its first process.
# shellcheck disable=SC2016,SC2154

load ../lib/helpers
load ../lib/vm
load ../lib/images

setup() {
  common_setup
  ((EUID == 0)) || skip "this needs root"
  choose_machine
  needs_private_network
  export AENV_API_KEY=0123456789abcdef0123
}

child_of() { pgrep --oldest --parent "$1"; }
answers() { in_network curl --fail --silent --max-time 5 http://127.0.0.1:8400/health; }
remotely() { in_network env AENV_URL=http://127.0.0.1:8400 "$@"; }

# start_container [INIT...]: sets $first to its first process.
start_container() {
  background unshare --pid --fork --kill-child --mount-proc "$@" aenv-api --listen 8400
  container=$!
  wait_for 20 answers
  first=$(child_of "$container")
}

stop_container() {
  kill -TERM "$first"
  wait_for 60 process_gone "$container"
}

# survives_crash_and_stop [INIT...]
survives_crash_and_stop() {
  start_container "$@"
  remotely aenv-vm start box --name kept
  remotely aenv-vm exec kept -- sh -c 'echo precious >/dev/shm/work'
  local guard=$first server
  (($# == 0)) || guard=$(child_of "$first")
  server=$(child_of "$guard")
  kill -KILL "$server"
  wait_for 10 process_gone "$server"
  wait_for 20 answers
  assert_equal "$(remotely aenv-vm ls --json | jq -r '.[].state')" running

  stop_container
  start_container "$@"
  assert_equal "$(remotely aenv-vm exec kept -- cat /dev/shm/work)" precious
  remotely aenv-vm rm kept
  stop_container
}

@test "as a container's first process, the server's crash and the container's stop lose no VM" {
  survives_crash_and_stop
}

@test "nor do they under an init such as tini" {
  needs tini
  survives_crash_and_stop tini --
}

@test "a server that cannot start ends its container, with its status" {
  fails 2 "is not [ADDRESS:]PORT" unshare --pid --fork --mount-proc aenv-api --listen nowhere
}
