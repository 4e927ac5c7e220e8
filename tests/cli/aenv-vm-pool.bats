#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

teardown() {
  aenv-vm pool -q | while read -r ref; do aenv-vm pool "$ref" --size 0; done
  common_teardown
}

members() {
  aenv-vm pool --json | jq -r '.[].ready[]'
}

holds() {
  aenv-vm pool --json | json_holds "[.[].ready[]] | length == $1"
}

@test "a hostname holds in a pool's clone, through a pause and in forks, but not in a snapshot" {
  fails 2 "--hostname: 'a b' is not a hostname" aenv-vm start box --hostname 'a b'
  fails 2 "at most 64" aenv-vm start box --hostname "$(printf 'a.%.0s' {1..32})a"
  succeeds aenv-vm pool box --size 1
  local waiting
  waiting=$(members)
  assert_equal "$(aenv-vm start box --name parent --hostname DB.example)" "$waiting"
  aenv-vm pool box --size 0
  assert_equal "$(guest parent 'hostname; grep -c db.example /etc/hosts' | xargs)" "db.example 1"
  aenv-vm pause parent
  aenv-vm resume parent
  aenv-fork parent --name heir
  aenv-fork parent --name other --hostname web
  aenv-vm start "$(aenv-snap create parent)" --name clone
  assert_equal "$(for vm in parent heir other clone; do guest "$vm" hostname; done | xargs)" "db.example db.example web clone"
  assert_equal "$(aenv-vm inspect heir | jq -r .hostname)" db.example
}

@test "a start takes a waiting clone, gives it an identity, and the pool refills" {
  succeeds aenv-vm pool box --size 2
  local waiting one two
  waiting=$(members)
  holds 2
  no_vms
  one=$(aenv-vm start box --name one --label job=1 --ttl 1h)
  two=$(aenv-vm start box)
  assert_equal "$(printf '%s\n' "$one" "$two" | sort)" "$waiting"
  assert_equal "$(guest one hostname)" one
  assert_equal "$(guest one 'cat /dev/aenv/metadata.json' | jq -r .labels.job)" 1
  (($(aenv-vm ttl one) > 3000))
  assert_differs "$(guest one 'head -c 16 /dev/urandom | od -x')" "$(guest "$two" 'head -c 16 /dev/urandom | od -x')"
  wait_for 90 holds 2

  # None of these uses a member up.
  waiting=$(members)
  fails 1 "already named 'one'" aenv-vm start box --name one
  succeeds aenv-vm start box --disk-iops 1000
  refute grep -F "$output" <<<"$waiting"
  aenv-vm pool box
  assert_equal "$(members)" "$waiting"

  aenv-vm pause one
  aenv-vm resume one
  aenv-vm pool box --size 0
  prints_nothing aenv-vm pool -q
  assert_equal "$(find "$AENV_STATE_DIR/vms" -name vm.json | wc -l)" 3
  fails 3 "--size makes one" aenv-vm pool box
  fails 2 "--cpus needs --size" aenv-vm pool box --cpus 2
}

@test "a member serves only a start whose settings all fit, and such a start does not reshape the pool" {
  AENV_CONFINEMENT=off aenv-vm pool box --size 1
  local waiting vm
  waiting=$(members)
  vm=$(aenv-vm start box)
  assert_differs "$(field "$vm" .runtime.confinement)" off
  assert_differs "$(AENV_CONFINEMENT=off AENV_WRITE_TRACKING=off aenv-vm start box)" "$waiting"
  aenv-vm pool box
  assert_equal "$(AENV_CONFINEMENT=off aenv-vm start box)" "$waiting"

  # The settings files count as they are now.
  echo 'write-tracking: off' >>"$AENV_STATE_DIR/config.yaml"
  aenv-vm pool box
  waiting=$(members)
  assert_equal "$(AENV_CONFINEMENT=off aenv-vm start box)" "$waiting"
}

@test "starts that race never share a member, and a member goes with the command that took it" {
  aenv-vm pool box --size 2
  seq 4 | xargs -P4 -I{} aenv run box --name 'job-{}' -- sh -c 'echo $(hostname) $(cat /dev/aenv/id)' >answers
  assert_equal "$(cut -d' ' -f1 answers | sort | xargs)" "job-1 job-2 job-3 job-4"
  assert_equal "$(cut -d' ' -f2 answers | sort -u | wc -l)" 4
  wait_for 90 holds 2
  local waiting
  waiting=$(members)
  aenv run box -- sh -c 'cat /dev/aenv/id; sleep 1000' >taken &
  local command=$!
  wait_for 60 test -s taken
  assert_contains "$waiting" "$(<taken)"
  kill -KILL "$command"
  wait_for 30 no_vms
}

@test "a pool follows its name, and replaces members that have died" {
  aenv-vm start box --name a
  guest a 'echo old >/version'
  aenv-snap create a --name ready
  aenv-vm pool ready --size 1
  local old
  old=$(members)
  guest a 'echo new >/version'
  aenv-snap create a --name ready
  assert_equal "$(aenv run ready -- cat /version)" new
  wait_for 90 holds 1
  refute test -e "$AENV_STATE_DIR/vms/$old"

  old=$(members)
  kill -KILL "$(field "$old" .supervisor_pid)"
  wait_for 30 holds 0
  assert_equal "$(aenv run ready -- cat /version)" new
  wait_for 90 holds 1
  refute test -e "$AENV_STATE_DIR/vms/$old"

  # As when the command that made it was killed, and its supervisor has yet to notice.
  old=$(members)
  find "$AENV_STATE_DIR/pools" -name "$old" -delete
  aenv-vm pool ready
  holds 1
  refute test -e "$AENV_STATE_DIR/vms/$old"

  old=$(members)
  aenv-store gc
  assert_equal "$(members)" "$old"
  aenv-store rm ready
  aenv-store gc
  refute test -e "$AENV_STATE_DIR/vms/$old"
}
