#!/usr/bin/env bats
# A VM's services.
# shellcheck disable=SC2016,SC2034
load ../lib/helpers
load ../lib/vm
load ../lib/links

service_of() {
  field "$1" '.links[] | select(.service).vm'
}

# store VM TEXT: what the VM's service serves from now on, which is only in its memory.
store() {
  guest "$(service_of "$1")" "echo $2 >/dev/shm/page; ln -sf /dev/shm/page /www/index.html"
}

served_to() {
  guest "$1" 'wget -qO- http://db'
}

@test "each clone has its own service, which is forked, paused, reset and removed with it" {
  in_network aenv-fork tools -n 2 --name app --service db=tools
  store app-1 one
  store app-2 two
  assert_equal "$(served_to app-1) $(served_to app-2) $(guest "$(service_of app-1)" hostname)" "one two db"
  assert_contains "$(aenv-vm tree app-1)" "└─ $(service_of app-1)  running  service db"
  aenv-vm rm app-2

  in_network aenv-fork app-1 --name child
  store app-1 changed
  assert_equal "$(served_to child)" one
  store child own
  aenv-vm pause child
  state_is "$(service_of child)" paused
  in_network aenv-vm resume child
  state_is "$(service_of child)" running
  assert_equal "$(served_to child)" own
  in_network aenv-vm reset child
  assert_equal "$(served_to child)" one

  aenv-vm rm "$(service_of app-1)"
  fails 3 'service db' in_network aenv-fork app-1
  in_network aenv-vm reset app-1
  assert_equal "$(guest "$(service_of app-1)" hostname)" db
  aenv-vm rm app-1 child
  no_vms
}

@test "a snapshot takes its service through a repository into an empty state directory" {
  in_network aenv-vm start tools --name app --service db=tools
  store app saved
  aenv-snap create app --name both
  aenv-vm rm app
  fails 2 'services of its own' in_network aenv-vm start tools --service inner=both
  # Another service of that name takes the saved one's place, also after a reset.
  in_network aenv-vm start both --name app --service db=tools
  in_network aenv-vm reset app
  guest "$(service_of app)" 'test ! -e /dev/shm/page'
  aenv-vm rm app
  aenv-push both dir:repository:both
  AENV_STATE_DIR=$(other_state empty)
  aenv-pull dir:repository:both --name both
  aenv-store gc --older-than 0
  assert_equal "$(in_network aenv run both -- wget -qO- http://db)" saved
  no_vms
  aenv-store fsck
}

@test "a service is under the policy that its owner inherits, and a reset keeps both" {
  aenv-vm start tools --name parent --deny closed.test
  in_network aenv-fork parent --name app --service db=tools
  in_network aenv-vm reset app
  local vm
  for vm in "$(field app .id)" "$(service_of app)"; do
    json_holds '.network.deny == ["closed.test"]' <"$AENV_STATE_DIR/vms/$vm/vm.json"
  done
}

@test "a service that cannot be had is named, and leaves no VM" {
  fails 3 nothing aenv-vm start tools --service db=nothing
  fails 2 'NAME=REF' aenv-vm start tools --service tools
  fails 2 "named 'db'" aenv-vm start tools --service db=tools --service DB=tools
  fails 2 "no --service is named 'web'" aenv-vm start tools --service db=tools --service-env web:A=b
  # The owner fails after its service has started.
  fails 2 'cannot shrink' in_network aenv-vm start tools --service db=tools --disk-size 1M
  no_vms
  # A command that is killed takes the service along.
  background aenv run tools --service db=tools -- sh -c 'echo begun; sleep 600'
  local run=$!
  wait_for 60 grep -q begun "$SCRATCH/background.log"
  kill -KILL "$run"
  wait_for 60 no_vms
}
