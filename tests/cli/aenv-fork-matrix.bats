#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

# matrix YAML [OPTION...] SCRIPT: runs it on "box", and sets $status, $output and $stderr.
matrix() {
  printf '%s\n' "$1" >matrix.yaml
  run --separate-stderr aenv-fork box --matrix matrix.yaml "${@:2:$#-2}" -- sh -c "${*: -1}"
}

# The results and the plan, without comments.
results() {
  grep -v '^#' <<<"$output" | tail -n +2 | paste -sd '|'
}

xpath() {
  xmllint --xpath "$1" report.xml
}

proved() {
  printf '%s\n' "$output" >results.tap
  prove --norc --exec cat results.tap
}

@test "each cell has a fresh clone, its variables as typed, and a log" {
  needs prove
  export HOST=host
  matrix $'python-version: [3.10, 3.1]\ntls: [no, "a \'b\' $(c)"]' -e HOST -e tls=lost -u user -w /tmp \
    'test ! -e mark && touch mark && echo "$AENV_CELL $python_version $tls" && echo $HOST $(id -un) $PWD >&2'
  assert_equal "$status $stderr" "0 "
  assert_equal "$(results)" "1..4|ok 1 - python-version=3.10 tls=no|ok 2 - python-version=3.10 tls=a 'b' \$(c)|\
ok 3 - python-version=3.1 tls=no|ok 4 - python-version=3.1 tls=a 'b' \$(c)"
  assert_contains "$(proved)" "Result: PASS"
  assert_equal "$(sort aenv-results/1-3.10-no/output.log)" $'1 3.10 no\nhost user /tmp'
  assert_equal "$(sort aenv-results/4-*/output.log | head -n 1)" "4 3.1 a 'b' \$(c)"
  no_vms
}

@test "TAP and JUnit stay valid whatever a cell prints or is called" {
  needs prove xmllint
  matrix $'case: [good, "bad # TODO <&\\"\\n\\e[2J", "# SKIP"]' --junit report.xml '
    head -c 400000 /dev/urandom; printf "\nok 9\nBail out!\n1..7\n]]></x>&\0\357\277\276\033[31mlast words\n"
    test "$case" = good || exit 3'
  assert_equal "$status $stderr" "1 aenv-fork: 2 of 3 cells failed"
  assert_contains "$output" $'# exit status 3\n# log: aenv-results/2-bad'
  refute grep -q $'\e' <<<"$output"
  run proved
  assert_contains "$output" "Failed 2/3 subtests"
  assert_contains "$output" "Failed tests:  2-3"
  [[ $output != *"Parse errors"* && $output != *Bailout* ]]
  xmllint --noout report.xml
  assert_equal "$(xpath 'concat(//testsuite/@tests, //testsuite/@failures, count(//failure), count(//testcase))')" 3223
  assert_equal "$(xpath 'string(//testcase[2]/@name)')" 'case=bad # TODO <&"\n\x1b[2J'
  assert_contains "$(xpath 'string(//testcase[3]/failure)' | tail -n 1)" "]]></x>&\x00�last words"
  (($(stat -c %s aenv-results/1-good/output.log) > 400000))
}

@test "no more than --jobs cells run at once, and results come in order" {
  matrix 'wait: [2, 0, 0, 0]' -j 2 'sleep "$wait"'
  assert_equal "$(results)" "1..4|ok 1 - wait=2|ok 2 - wait=0|ok 3 - wait=0|ok 4 - wait=0"
  echo 'n: [1, 2, 3, 4, 5]' >matrix.yaml
  aenv-fork box --matrix matrix.yaml -j 3 --name cell -- sh -c 'echo up; until [ -e /go ]; do sleep 0.1; done' >out &
  local fork=$! n
  wait_for 60 grep -qs up aenv-results/3-3/output.log
  sleep 0.5
  assert_equal "$(aenv-vm ls --json | jq -r '.[].name' | sort | xargs)" "cell-1 cell-2 cell-3"
  for n in 1 2 3 4 5; do
    wait_for 60 grep -qs up "aenv-results/$n-$n/output.log"
    aenv-vm exec "cell-$n" -d -- sh -c 'sleep 0.2; touch /go'
  done
  assert_status 0 "$fork"
}

@test "every cell starts from a running VM as it was at first, even once that is gone" {
  aenv-vm start box --name parent
  guest parent 'echo first >/dev/shm/state'
  echo 'n: [1, 2, 3]' >matrix.yaml
  aenv-fork parent --matrix matrix.yaml -j 1 --name cell -- \
    sh -c 'cat /dev/shm/state; while [ $n = 1 -a ! -e /go ]; do sleep 0.1; done' >out &
  local fork=$!
  wait_for 60 grep -qs first aenv-results/1-1/output.log
  guest parent 'echo second >/dev/shm/state'
  aenv-vm rm parent
  aenv-store gc --older-than 0 >/dev/null
  aenv-vm exec cell-1 -d -- sh -c 'sleep 0.2; touch /go'
  assert_status 0 "$fork"
  assert_equal "$(cat aenv-results/*/output.log | xargs)" "first first first"
  prints_nothing aenv-snap ls -q
  prints_nothing find "$AENV_STATE_DIR"/{vms,tmp} -type f
}

@test "a timeout, a missing program and a dead guest each fail their own cell" {
  matrix 'do: [sleep 1234, "echo c >/proc/sysrq-trigger", poweroff -f, "true"]' --timeout 10s -j 4 \
    --collect /etc/passwd 'echo begun; eval "$do"'
  assert_equal "$status" 1
  assert_contains "$output" $'not ok 1 - do=sleep 1234\n# timed out after 10 s\n'
  assert_contains "$output" $'sysrq-trigger\n# the VM died: '
  assert_contains "$output" $'not ok 3'
  assert_contains "$output" $'ok 4 - do=true\n# 1 passed, 3 failed'
  [[ -s aenv-results/1-sleep_1234/files/passwd ]]
  run --separate-stderr aenv-fork box --matrix - -- nothing <<<'a: [1]'
  assert_equal "$status" 1
  assert_contains "$output" "not found"
  no_vms
}

@test "--retries tries again in a fresh clone, and keeps every log" {
  matrix 'needs: [1, 2, 9]' --retries 2 'test ! -e /mark && touch /mark && echo $AENV_ATTEMPT && test $AENV_ATTEMPT = $needs'
  assert_equal "$status $(results)" "1 1..3|ok 1 - needs=1|ok 2 - needs=2|not ok 3 - needs=9"
  assert_contains "$output" $'ok 2 - needs=2\n# attempt 1 failed: exit status 1\n'
  assert_equal "$(cd aenv-results && grep -r --exclude console.log . | sort | xargs)" \
    "1-1/output.log:1 2-2/attempt-1.log:1 2-2/output.log:2 3-9/attempt-1.log:1 3-9/attempt-2.log:2 3-9/output.log:3"
}

@test "--fail-fast ends the cells under way and skips the rest, and --keep-failed keeps only the culprit" {
  needs xmllint
  matrix 'do: [sleep 1234, "echo evidence >/clue; false", "true"]' -j 2 --fail-fast --keep-failed \
    --junit report.xml 'eval "$do"'
  assert_equal "$status $(results)" "1 1..3|ok 1 - do=sleep 1234 # SKIP another cell failed|\
not ok 2 - do=echo evidence >/clue; false|ok 3 - do=true # SKIP another cell failed"
  assert_equal "$(xpath 'count(//skipped)')" 2
  assert_contains "$output" "# kept as VM $(aenv-vm ls -q)"$'\n'
  assert_equal "$(guest "$(aenv-vm ls -q)" 'cat /clue')" evidence
}

@test "shards share out the cells and one output folder" {
  local shard seen=
  for shard in 1/2 2/2 4/4; do
    matrix 'n: [a, b, c]' --shard "$shard" -o out 'echo $AENV_CELL'
    seen+="$status $(results);"
  done
  assert_equal "$seen" "0 1..2|ok 1 - n=a|ok 2 - n=c;0 1..1|ok 1 - n=b;0 1..0 # SKIP no cell is in this shard;"
  assert_equal "$(cat out/{1-a,2-b,3-c}/output.log | xargs)" "1 2 3"
  succeeds aenv-fork box --matrix matrix.yaml --shard 1/2 --dry-run
  assert_equal "$output" $'1\tn=a\n3\tn=c'
}

@test "--collect brings out files and trees, pass or fail, in place of the last run's" {
  local script='mkdir -p out/deep && echo $v >out/deep/$NAME && chmod 555 out/deep && test $v = ../x'
  matrix 'v: [../x, y]' -w /tmp -e NAME=old --collect out "$script"
  matrix 'v: [../x, y]' -w /tmp -e NAME=new --collect out/ --collect /etc/group --collect absent "$script"
  assert_contains "$output" $'ok 1 - v=../x\n# absent was not collected: the guest has no such file\nnot ok 2'
  assert_equal "$(find . -type f ! -name console.log | sort | xargs)" "$(echo ./aenv-results/{1-.._x,2-y}/{files/{group,out/deep/new},output.log} ./matrix.yaml)"
  assert_equal "$(cat aenv-results/*/files/out/deep/new | xargs)" "../x y"
}

@test "our own failures are 125 and one line" {
  needs xmllint
  echo 'a: [1, 2, 3]' >matrix.yaml
  printf 'a: [1]\nexlude:\n  - a: 1\n' >wrong.yaml
  fails 125 "wrong.yaml line 2: unknown key 'exlude'" aenv-fork box --matrix wrong.yaml -- true
  fails 125 "absent.yaml" aenv-fork box --matrix absent.yaml -- true
  fails 125 "unknown option '--fast'" aenv-fork box --fast --matrix=matrix.yaml -- true
  fails 125 "no command given" aenv-fork box --matrix matrix.yaml
  fails 125 "--shard: '0/2' is not I/N" aenv-fork box --matrix matrix.yaml --shard 0/2 -- true
  fails 125 "two paths are called 'x'" aenv-fork box --matrix matrix.yaml --collect /a/x --collect x/ -- true
  fails 125 "no VM, image or snapshot" aenv-fork nothing --matrix matrix.yaml -- true
  [[ ! -e aenv-results ]]
  fails 125 "--output: matrix.yaml: Not a directory" aenv-fork box --matrix matrix.yaml -o matrix.yaml -- true
  fails 2 "--junit needs --matrix" aenv-fork box --junit report.xml
  fails 2 "a command needs --matrix" aenv-fork box -- true
  fails 125 "cannot shrink" aenv-fork box --matrix matrix.yaml --disk-size 1M -- true
  assert_empty "$output"
  fails 125 "nobody-here" aenv-fork box --matrix matrix.yaml -j 1 -u nobody-here --junit report.xml -- true
  assert_contains "${lines[-1]}" "Bail out! a=1: "
  assert_equal "$(xpath 'concat(count(//error), count(//skipped))')" 30
  fails 125 "No space left" sh -c 'aenv-fork box --matrix matrix.yaml -- sleep 1234 >/dev/full'
  no_vms
}

@test "a signal, even SIGKILL, removes every child and leaves a report" {
  needs xmllint
  echo 'do: ["false", sleep 1234, sleep 1234, "true"]' >matrix.yaml
  local signal fork
  for signal in INT TERM HUP KILL; do
    aenv-fork box --matrix matrix.yaml -j 2 --keep-failed --junit report.xml -o "$signal" -- \
      sh -c 'trap "" INT TERM HUP; echo up; $do' >out &
    fork=$!
    wait_for 60 grep -qs up "$signal/3-sleep_1234/output.log"
    kill -"$signal" "$fork"
    assert_status $((128 + $(kill -l "$signal"))) "$fork"
    if [[ $signal == KILL ]]; then
      wait_for 30 no_vms
      assert_equal "$(xpath 'count(//error)')" 4
    else
      no_vms
      assert_equal "$(tail -n 1 out) $(xpath 'concat(count(//failure), count(//error))')" "Bail out! interrupted 13"
      assert_equal "$(grep -c '^not ok' out) $(grep -c '^ok' out)" "4 0"
      refute grep 'kept as' report.xml
    fi
  done
}

@test "a terminal shows a live summary, Ctrl-C there ends the run, and runs side by side keep their logs apart" {
  needs tmux
  terminal() { (cd "$SCRATCH" && tmux -f /dev/null -S tmux.sock "$@" 3>&- 4>&-); }
  shows() { terminal capture-pane -p | grep -qE "$1"; }
  echo 'wait: [0, 1234]' >matrix.yaml
  terminal new-session -d -x 100 -y 20 -c "$PWD" bash --norc
  terminal send-keys "aenv-fork box --matrix matrix.yaml -- sh -c 'sleep \$wait'" Enter
  wait_for 60 shows '^\[1/2\] 1 passed, 0 failed, 1 running .* wait=1234 \([0-9]+s\)$'
  shows '^ok 1 - wait=0$'
  aenv-fork box --matrix matrix.yaml --shard 1/2 -- echo other
  assert_equal "$(grep -r other aenv-results*)" aenv-results-2/1-0/output.log:other
  terminal send-keys C-c
  wait_for 30 shows '^Bail out! interrupted$'
  screen=$(terminal capture-pane -p)
  refute grep running <<<"$screen"
  no_vms
  terminal send-keys exit Enter
}
