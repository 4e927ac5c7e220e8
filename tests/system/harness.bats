#!/usr/bin/env bats
# The checks that every other test and benchmark relies on must themselves be able to fail.
load ../lib/helpers

@test "a process that a test leaves behind is reported and ended" {
  setsid sleep 100 3>&- &
  local pid=$!
  disown
  wait_for 5 grep -q '^sleep' "/proc/$pid/cmdline"
  run clear_leftovers "$SCRATCH"
  assert_equal "$status" 1
  assert_contains "$output" "process left behind: $pid sleep 100"
  wait_for 5 process_gone "$pid"
}

@test "a mount that a test leaves behind is reported and removed" {
  mkdir -p "$AENV_STATE_DIR/mount"
  mount -t tmpfs none "$AENV_STATE_DIR/mount" || skip "this user cannot mount"
  run clear_leftovers "$SCRATCH"
  assert_equal "$status $output" "1 mount left behind: $AENV_STATE_DIR/mount"
  prints_nothing mounts_under "$SCRATCH"
}

@test "a test that ends before its setup clears up only its own folder" {
  mkdir theirs
  printf '%s\n' "load '$ROOT/tests/lib/helpers'" 'setup() { skip; common_setup; }' '@test early { false; }' \
    "stop_state() { echo \"\$1\" >>'$PWD/cleared'; }" "clear_leftovers() { stop_state \"\$1\"; }" \
    "teardown() { stop_state \"\$AENV_STATE_DIR\"; common_teardown; }" >early.bats
  succeeds env -i PATH=/usr/bin:/bin "TMPDIR=$PWD" {SCRATCH,USER_HOME,AENV_STATE_DIR}="$PWD/theirs" \
    "$BATS_ROOT/bin/bats" --tap early.bats
  assert_contains "$output" "ok 1 early # skip"
  grep -F "$PWD/bats-run-" cleared
  refute grep -vF "$PWD/bats-run-" cleared
  [[ -d theirs ]]
}

@test "an empty name for a folder is refused, and does not stand for the whole host" {
  exits 1 'name the folder' mounts_under ''
  exits 1 'name the state directory' stop_state ''
}

@test "a test that hangs on a grandchild fails at its time limit, and says what was waiting" {
  printf '%s\n' BATS_TEST_TIMEOUT=7 "load '$ROOT/tests/lib/helpers'" "hang() { run sh -c 'sleep 100; :'; }" \
    '@test hangs { hang; hang; }' >hang.bats
  run timeout 60 env -i "PATH=${PATH//"$BATS_LIBEXEC":/}" bats --tap hang.bats 3>&-
  assert_equal "$status" 1
  assert_contains "$output" "not ok 1 hangs"
  [[ $output == *"did not end in time"*" sleep"* ]]
}

@test "fails wants the status, the text and a single line" {
  fails 3 gone sh -c 'echo "aenv: gone" >&2; exit 3'
  run -1 fails 4 gone sh -c 'echo "aenv: gone" >&2; exit 3'
  run -1 fails 3 other sh -c 'echo "aenv: gone" >&2; exit 3'
  run -1 fails 3 gone sh -c 'printf "aenv: gone\nmore\n" >&2; exit 3'
  run -1 succeeds sh -c 'echo noise >&2'
}

@test "no check takes a crash for silence, for a refusal or for agreement" {
  crash() { sh -c 'kill -KILL $$'; }
  crash_in_pipeline() { crash | cat; }
  prints_nothing true
  run -1 prints_nothing echo word
  run -1 prints_nothing crash
  run -1 prints_nothing crash_in_pipeline
  exits '1|2' gone sh -c 'echo gone >&2; exit 2'
  run -1 exits 2 other sh -c 'echo gone >&2; exit 2'
  run -1 exits '1|37' '' crash
  refute grep word /dev/null
  run -1 refute grep word missing
  run -1 assert_equal "$(crash)" "$(crash)"
  run -1 assert_differs "$(crash)" word
  run -1 assert_contains word "$(crash)"
  json_holds '. == 1' <<<1
  run -1 json_holds '. == 1' <<<2
  run ! json_holds '. == 1' </dev/null
}

@test "the lint finds the checks that a crash would pass" {
  local line
  # The dashes keep the lint from finding these lines in this file.
  while read -r line; do
    echo "  ${line//--/}" >weak.bats
    exits 1 weak.bats:1: "$ROOT/scripts/check-assertions" weak.bats
  done <<'END'
assert_--equal "$(aenv-vm ls -q)" ""
assert_--equal "$(aenv-vm ls -q | wc -l)" 0
assert_--equal "$(aenv-repo ls dir:a | grep -c b)" 0
assert_--empty "$(aenv-vm ls -q)"
[[ -z $--(aenv-vm ls -q) ]]
[[ $--(field a .id) != "$id" ]]
ref--ute guest a 'touch /file'
wait_for 10 ref--ute curl_in a http://b
ref--ute test "$(aenv-vm start box)" = "$id"
ref--ute grep a <(aenv-vm logs b)
--! aenv-vm inspect a
((sta--tus != 0))
aenv-vm ls --json | j--q -e 'length == 0'
aenv-lsmt cat a | cmp - <--(aenv-lsmt cat b)
END
  succeeds "$ROOT/scripts/check-assertions" "$BATS_TEST_FILENAME"
}

@test "the private network has loopback and nothing else" {
  needs socat
  needs_private_network
  assert_equal "$(in_network ip -json link show up | jq -r '.[].ifname')" lo
  prints_nothing in_network ip route
  assert_equal "$(printenv AENV_NET_UPLINK)" none
  run -0 in_network env
  refute grep ^AENV_NET_UPLINK= <<<"$output"
  background socat TCP-LISTEN:5000,bind=127.0.0.1,fork /dev/null
  wait_for 10 listening 5000
}

@test "the busybox image is a valid layout, and the same every time" {
  needs umoci
  "$ROOT/scripts/make-busybox-image" "a b"
  diff -r "a b" "$(busybox_image)"
  umoci unpack --rootless --image "a b:latest" bundle
  assert_equal "$(bundle/rootfs/bin/cut -d: -f1,3 bundle/rootfs/etc/passwd)" $'root:0\nuser:1000'
}

@test "a benchmark reports medians, ratios and missed targets" {
  cat >bench <<SCRIPT
source "$ROOT/scripts/bench/lib.sh"
ours() { seq 100; }
peer() { echo 101; }
compare Title ms '<=1/3' 3 aenv ours other peer
SCRIPT
  succeeds env -u ROUNDS XDG_CACHE_HOME="$PWD" bash bench
  assert_equal "$(tr -s ' ' <<<"$output")" "Title
 aenv 50.5 ms (p99 99, 1 to 100, n=300)
 other 101 ms (p99 101, 101 to 101, n=3)
 ratio to other 0.5 target <= 1/3: MISSED"
}

@test "a file whose set-up lacks a program skips its tests, and says why" {
  printf '%s\n' "load '$ROOT/tests/lib/helpers'" 'setup_file() { needs no-such-program; seed_state false; }' \
    '@test "one" { false; }' >lacking.bats
  succeeds env -i PATH=/usr/bin:/bin "$BATS_ROOT/bin/bats" --tap lacking.bats
  assert_contains "$output" "ok 1 one # skip no-such-program is not installed"
}
