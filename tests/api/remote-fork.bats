#!/usr/bin/env bats
# shellcheck disable=SC2016
# aenv-fork against a server.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/remote

@test "forks of a VM and of a snapshot all start, or none is left" {
  serve --max-sandboxes 4
  remote aenv-vm start box --name parent -l job=7 --hostname db
  guest parent 'echo mark >/dev/mark'
  succeeds remote aenv-fork parent -n 2 --name child
  assert_equal "$(field child-1 .id) $(field child-2 .id)" "${lines[*]}"
  assert_equal "$(guest child-2 'cat /dev/mark; hostname' | xargs) $(field child-2 .labels.job)" "mark db 7"
  fails 75 "the node is full" remote aenv-fork parent -n 2
  fails 75 "the node is full" remote aenv-fork box -n 2
  vm_count_is 3
  prints_nothing aenv-snap ls -q
  aenv-vm rm child-1
  fails 1 "is already named 'child-2'" remote aenv-fork box -n 2 --name child
  vm_count_is 2
  succeeds remote aenv-fork box -n 2 --name other
  assert_equal "$(field other-1 .id) $(field other-2 .id)" "${lines[*]}"
}

@test "a matrix of a VM waits for room, and reports and collects on the client" {
  serve --max-sandboxes 3
  aenv-vm start box --name parent --hostname db
  guest parent 'echo mark >/dev/mark'
  echo 'n: [1, 2, 3, 4]' >matrix.yaml
  run -1 --separate-stderr remote aenv-fork parent --matrix matrix.yaml -j 4 --junit report.xml --collect /tmp/n \
    --keep-failed --name cell -- sh -c 'cat /dev/mark; echo "$n" >/tmp/n; test "$n" != 4'
  assert_equal "$stderr" "aenv-fork: 1 of 4 cells failed"
  assert_equal "$(grep -E '^(not )?ok' <<<"$output" | paste -sd '|')" "ok 1 - n=1|ok 2 - n=2|ok 3 - n=3|not ok 4 - n=4"
  assert_equal "$(cat aenv-results/*/files/n aenv-results/1-*/output.log | xargs)" "1 2 3 4 mark"
  assert_contains "$(cat report.xml)" 'failures="1"'
  assert_equal "$(aenv-vm ls --json | jq -r '.[].name' | xargs)" "parent cell-4"
  assert_equal "$(guest cell-4 hostname)" db
  prints_nothing aenv-snap ls -q
}

@test "a failed cell on a server has its files and secret, is explained, and is saved there with its variables" {
  serve
  mkdir src && echo '<testsuite><testcase name="adds"/></testsuite>' >src/report.xml
  echo 'from: [box]' >matrix.yaml
  printf tok-3f9a1c77e2 >token
  run -1 --separate-stderr remote aenv-fork '${from}' --matrix matrix.yaml --copy src:/src -w /src --save-failed --json \
    --secret id=token,src=token --junit-from '*.xml' --collect '*.xml' -- sh -c 'cat /run/secrets/token; false'
  assert_json '.cells[0] | .notes == [] and .tests.passed == 1 and (.push | contains("--with-secrets"))'
  assert_equal "$(cat aenv-results/1-box/output.log)" '***'
  [[ -e aenv-results/1-box/console.log && -s aenv-results/1-box/files/report.xml ]]
  vm_count_is 0
  succeeds remote sh -c "$(jq -r '.cells[0].shell' <<<"$output")" <<<'echo "seen $from $PWD"; exit'
  assert_contains "$output" "seen box /src"
}

@test "a matrix that is interrupted or killed leaves no clone and no snapshot" {
  local signal
  serve
  aenv-vm start box --name parent
  echo 'n: [1, 2]' >matrix.yaml
  for signal in TERM KILL; do
    "${REMOTE[@]}" aenv-fork parent --matrix matrix.yaml -j 2 -o "$signal" -- sh -c 'echo up; sleep 60' >tap 3>&- &
    wait_for 30 grep -qs up "$signal/1-1/output.log"
    wait_for 30 grep -qs up "$signal/2-2/output.log"
    kill "-$signal" $!
    assert_status $((128 + $(kill -l "$signal"))) $!
    wait_for 10 vm_count_is 1
    wait_for 10 prints_nothing aenv-snap ls -q
  done
}

@test "a node removes a new VM whose client has vanished, unless it was kept" {
  local kept dropped end seconds=$((${NESTED_GUEST:-0} ? 20 : 5))
  local start='{"source": "box", "hold_ms": '$((1000 * seconds))'}'
  serve
  request POST /aenv/vms --data "$start"
  kept=$(jq -r '.result[0]' reply)
  request POST "/aenv/vms/$kept/keep"
  request POST /aenv/vms --data "$start"
  dropped=$(jq -r '.result[0]' reply)
  for ((end = SECONDS + seconds + 2; SECONDS <= end; )); do
    sleep 0.2
    request POST "/aenv/vms/$dropped/hold"
    assert_equal "$code" 200
  done
  wait_for 20 vm_count_is 1
  answers 404 "$dropped" POST "/aenv/vms/$dropped/keep"
  state_is "$kept" running
}
