#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/images

setup() {
  common_setup
  choose_machine
  aenv-vm start box --name a >/dev/null
}

@test "arguments arrive as given, and the streams stay apart" {
  succeeds aenv-vm exec a -- printf '<%s>' '' 'a b' '$HOME' '[x,y]' -- -e $'\xff\n'
  assert_equal "$output" $'<><a b><$HOME><[x,y]><--><-e><\xff\n>'
  run --separate-stderr guest a 'echo out; echo err >&2; exit 7'
  assert_equal "$status $output $stderr" "7 out err"
  echo ignored | prints_nothing aenv-vm exec a -- cat
}

@test "tens of thousands of arguments and variables arrive, and the last value of a variable holds" {
  mapfile -t words < <(seq -f 'v%g=1' 20000)
  succeeds aenv-vm exec a "${words[@]/#/-e}" -e v7=last -- env
  assert_equal "$(grep -c '^v' <<<"$output") $(grep '^v7=' <<<"$output")" "20000 v7=last"
  assert_equal "$(aenv-vm exec a -- sh -c 'echo $#' - "${words[@]}")" 20000
}

@test "exit statuses are a shell's" {
  run guest a 'kill -KILL $$'
  assert_equal "$status" 137
  fails 127 "nothing: command not found" aenv-vm exec a -- nothing
  fails 126 "/etc/passwd: Permission denied" aenv-vm exec a -- /etc/passwd
  fails 125 "working directory /nowhere" aenv-vm exec a -w /nowhere -- true
  fails 125 "no user 'nobody-here'" aenv-vm exec a -u nobody-here -- true
  fails 125 "put -- before" aenv-vm exec a ls -l
}

@test "a timeout ends the command and its children, even if they ignore SIGTERM" {
  run aenv-vm exec a --timeout "$((${NESTED_GUEST:-0} ? 5000 : 2000))ms" -- sh -c 'trap "" TERM; echo begun; sleep 1234 & wait'
  assert_equal "$status $output" "124 begun"
  exits 1 '' guest a 'pidof sleep'
}

@test "the environment, user and folder can be chosen" {
  PASSED=on succeeds aenv-vm exec a -e 'A=1=2' -e B= -e PASSED -e UNSET -u user -w /tmp -- \
    sh -c 'echo "$A|${B-none}|$PASSED|${UNSET-none}|$HOME|$PWD|$(id -u) $(id -G)" >/dev/stdout'
  assert_equal "$output" "1=2||on|none|/home/user|/tmp|1000 1000 50"
  assert_equal "$(aenv-vm exec a -u 1234:staff -- id | cut -d' ' -f1,2)" "uid=1234 gid=50(staff)"
}

@test "the image's settings are the defaults" {
  mkdir -p root/bin
  cp "$(command -v busybox)" root/bin/sh
  tar -C root -cf layer.tar bin
  CONFIG_EDIT='.config = {Env: ["GREETING=hello"], User: "12:34", WorkingDir: "/made/here",
    Entrypoint: ["/bin/sh", "-c", "echo $GREETING $PWD $(id -u):$(id -g) $0"], Cmd: ["world"]}' make_layout image layer.tar
  succeeds aenv run oci:image
  assert_equal "$output" "hello /made/here 12:34 world"
  succeeds aenv run oci:image -e GREETING=bye -- moon
  assert_equal "$output" "bye /made/here 12:34 moon"
  succeeds aenv run oci:image --entrypoint sh -u 0 -w /bin -- -c pwd
  assert_equal "$output" /bin
  aenv-vm start "$(aenv-pull oci:image)" --name b
  assert_equal "$(aenv-vm exec b)" "hello /made/here 12:34 world"
  assert_equal "$(aenv-vm exec b -- sh -c 'echo $GREETING')" hello
}

@test "binary data passes through unchanged" {
  head -c 12M /dev/urandom >sent
  aenv-vm exec -i a -- cat <sent >received
  cmp sent received
}

@test "a slow reader holds the command back, and no other" {
  mkfifo pipe
  guest a 'head -c 8000000 /dev/zero; touch /done' >pipe &
  local writer=$!
  exec 7<pipe
  head -c 1 <&7 >/dev/null
  sleep 1
  succeeds guest a 'test ! -e /done'
  assert_equal "$(wc -c <&7)" 7999999
  wait "$writer"
}

@test "a command that does not read holds its input back" {
  head -c 64M /dev/zero >input
  { aenv-vm exec -i a -- sleep 1 && wc -c >unread; } <input
  (($(<unread) > 60 << 20))
}

@test "a reader that leaves gives the command SIGPIPE" {
  run --separate-stderr bash -c 'aenv-vm exec a -- yes | head -n 1; echo "${PIPESTATUS[0]}"'
  assert_equal "${lines[*]}|$stderr" "y 141|"
}

@test "exec returns when the command does, and its children live on" {
  succeeds guest a '(while sleep 0.1; do echo tick; echo tick >>/ticks; done) & echo started'
  assert_equal "${lines[0]}" started
  wait_for 20 guest a '[ "$(wc -l </ticks)" -gt 5 ]'
}

@test "signals are passed on, and a killed client takes its command along" {
  aenv-vm exec a -- sh -c 'trap "echo caught; exit 3" TERM; echo ready; while :; do sleep 0.1; done' >out 2>/dev/null &
  local client=$!
  wait_for 20 grep -q ready out
  kill -TERM "$client"
  assert_status 3 "$client"
  assert_equal "$(tail -n 1 out)" caught

  aenv-vm exec a -- sh -c 'echo again; sleep 1234' >out &
  client=$!
  wait_for 20 grep -q again out
  kill -KILL "$client"
  wait_for 20 guest a '! pidof sleep'
}

@test "many commands run at once" {
  seq 24 | xargs -P24 -I{} aenv-vm exec a -- sh -c \
    'touch /tmp/{}; until set -- /tmp/*; [ $# = 24 ]; do sleep 0.5; done; echo {}' >out
  assert_equal "$(sort -n out)" "$(seq 24)"
}

@test "a terminal has the caller's size, follows resizes, and takes Ctrl-C" {
  needs script
  cat >session <<'SCRIPT'
stty rows 30 cols 100
tty >tty
exec aenv-vm exec -it a -- sh -c 'trap "stty size" WINCH; trap "echo interrupted; exit 9" INT; stty size; while :; do sleep 0.1; done'
SCRIPT
  mkfifo keys
  script -qefc 'sh session' /dev/null <keys >screen &
  local terminal=$!
  exec 7>keys
  wait_for 20 grep -q '30 100' screen
  stty -F "$(<./tty)" rows 41 cols 77
  wait_for 20 grep -q '41 77' screen
  printf '\3' >&7
  assert_status 9 "$terminal"
  grep -q interrupted screen
}

@test "shell reads commands from a pipe, and from a terminal" {
  needs script
  assert_equal "$(echo 'echo $((6 * 7))' | aenv-vm shell a)" 42
  run script -qec 'aenv-vm shell a -u user' /dev/null <<<'echo "is $(id -un) on $(tty)"; exit 5'
  assert_equal "$status" 5
  assert_contains "$output" "is user on /dev/pts/"
}

@test "a detached command can be listed, read, signalled and waited for" {
  succeeds aenv-vm exec -d a -- sh -c 'echo out; echo err >&2; exec sleep 1234'
  local job=$output
  wait_for 20 guest a 'pidof sleep'
  run --separate-stderr aenv-vm logs a "$job"
  assert_equal "$status $output $stderr" "0 out err"
  run aenv-vm wait a "$job" --timeout 200ms
  assert_equal "$status" 124
  succeeds aenv-vm kill a "$job" -s sigusr1
  run aenv-vm wait a "$job"
  assert_equal "$status" 138
  succeeds aenv-vm ps a --json
  assert_json 'length == 1 and (.[0] | .id == $job and .status == 138 and .command[0] == "sh")' --argjson job "$job"
  fails 3 "no command 999" aenv-vm kill a 999
  fails 2 "not a signal" aenv-vm kill a "$job" -s loud
  fails 127 "not found" aenv-vm exec -d a -- nothing
}

@test "the log of a detached command keeps its end, and says what is gone" {
  local job
  job=$(aenv-vm exec -d a -- sh -c 'head -c 20000000 /dev/zero; echo end')
  aenv-vm wait a "$job"
  aenv-vm logs a "$job" >log 2>warning
  assert_equal "$(tail -c 4 log)" end
  assert_contains "$(<warning)" "no longer has $((20000004 - $(wc -c <log))) bytes"
}

@test "a command in progress loses nothing to snapshots, forks and pauses" {
  head -c 6M /dev/urandom >sent
  mkfifo pipe
  aenv-vm exec -i a -- cat <pipe >received &
  local client=$!
  exec 7>pipe
  send() { dd if=sent bs=1M skip="$1" count=1 status=none >&7; }
  send 0
  aenv-snap create a 7>&-
  send 1
  aenv-fork a 7>&-
  send 2
  local part
  for part in 3 4; do
    aenv-vm pause a 7>&-
    send "$part" &
    aenv-vm resume a 7>&-
    wait $!
  done
  send 5
  exec 7>&-
  assert_status 0 "$client"
  cmp sent received
}

@test "a client that is behind when the VM pauses gets the rest, and the status" {
  mkfifo pipe
  guest a 'touch /begun; seq 300000; exit 6' >pipe &
  local client=$!
  exec 7<pipe
  wait_for 20 guest a 'test -e /begun'
  for _ in 1 2 3; do
    aenv-vm pause a
    aenv-vm resume a
    guest a 'sleep 0.3'
  done
  cmp - <(seq 300000) <&7
  assert_status 6 "$client"
}

@test "a timeout does not cut the output of a command that ended in time" {
  run bash -c 'aenv-vm exec a --timeout 3 -- head -c 560000 /dev/zero | { sleep 9; wc -c; }; echo "${PIPESTATUS[0]}"'
  assert_equal "${lines[*]}" "560000 0"
}

@test "a signal ends exec although the guest has hung" {
  aenv-vm exec a -- sh -c 'echo ready; sleep 1234' >out &
  local client=$!
  wait_for 20 grep -q ready out
  kill -STOP "$(field a .vmm_pid)"
  kill -TERM "$client"
  assert_status 143 "$client"
}

@test "removing a VM ends the commands that wait on it" {
  aenv-vm exec a -- sh -c 'echo ready; sleep 1234' >out 2>errors &
  local client=$!
  wait_for 20 grep -q ready out
  aenv-vm pause a
  aenv-vm rm a
  assert_status 125 "$client"
  assert_contains "$(<errors)" "has been removed"
}
