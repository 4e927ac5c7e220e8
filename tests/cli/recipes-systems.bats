#!/usr/bin/env bats
# Runs the jobs of aenv-recipes(7) that have containers and systemd.
# shellcheck disable=SC2016,SC2034
BATS_TEST_TIMEOUT=900
load ../lib/helpers
load ../lib/vm
load ../lib/recipes

make_base_and_database() {
  choose_machine
  aenv-pull "oci:$1" --name base
  aenv-pull "oci:$2" --name postgres:15
  copy_out ci/{Dockerfile,data.sql,test.sh}
  aenv-build --quiet --name shop --start-cmd postgres --ready-cmd pg_isready ci
}

setup_file() {
  local system postgres
  needs_kernel
  needs qemu-system-x86_64 jq mandoc xmllint script
  system=$("$ROOT/tests/images/make-system-image" --if-cached) || skip "run tests/images/make-system-image"
  postgres=$("$ROOT/tests/images/make-postgres-image" --if-cached) || skip "run tests/images/make-postgres-image"
  [[ -w /dev/net/tun ]] || skip "this user cannot open /dev/net/tun"
  seed_state make_base_and_database "$system" "$postgres"
}

setup() {
  common_setup
  choose_machine
  needs_private_network
  export AENV_MEMORY=1G TOKEN=a-token-that-nobody-may-see
  copy_out .github/workflows/shop.yml
}

# shell_after TEXT: the commands that the page shows there, with local places.
shell_after() {
  block_after "$1" | sed '/--name base/d; s#/mnt/##'
}

# fail_one_cell SCRIPT: after all else, the last of the four cells leaks the token and fails.
fail_one_cell() {
  echo '[ "$table $rows" != "orders 1000" ] || { tee /root/leak </run/secrets/token || :; exit 7; }' >>"$1"
}

# assert_last_cell_was_saved: of the job that `run` ran. Sets $failed to the snapshot.
assert_last_cell_was_saved() {
  assert_equal "$status $(grep -oE '^(not )?ok [0-9]' <<<"$output" | paste -sd,)" "1 ok 1,ok 2,ok 3,not ok 4" ||
    complain "the job"
  failed=$(aenv-snap ls --json | jq -r '.[].names[] | select(startswith("failed-"))')
  assert_contains "$output" "aenv run -it --entrypoint sh --net none $failed"
  export failed
  no_vms
}

# open_elsewhere SCRIPT: types it into the page's shell, in an empty state directory. Sets $output.
open_elsewhere() {
  AENV_STATE_DIR=$(other_state elsewhere)
  run in_network script -qec "$(shell_after 'On another machine')" /dev/null <<<"$1; exit"
  ((status == 0)) || complain "the shell"
  no_vms
}

@test "four cells find a Compose project up, and the one that fails opens on another machine" {
  copy_out stack/{Dockerfile,compose.yaml,up.sh} tests/shop.sh
  sed -i '/^COMPOSE/i docker import /busybox.tar busybox' stack/up.sh
  fail_one_cell tests/shop.sh
  succeeds in_network bash -ec "$(shell_after 'Build the templates:')"
  run --separate-stderr in_network bash -ec "$(shell_after 'The job is then one command:')"
  assert_last_cell_was_saved
  assert_equal "$(xmllint --xpath 'concat(count(//testcase), " ", //testcase[failure]/@name)' out.xml)" "4 table=orders rows=1000"
  assert_contains "$(cat aenv-results/4-*/output.log)" '***'
  refute grep -r "$TOKEN" out.xml aenv-results - <<<"$output$stderr"
  succeeds aenv-lsmt get "$failed" --path /root/leak
  assert_differs "$output" "$TOKEN"

  run --separate-stderr aenv-push "$failed" dir:failures:last
  assert_contains "$stderr" --with-secrets
  bash -ec "$(shell_after 'Its memory may hold the token')"
  open_elsewhere 'echo "seen $PWD $table $(ls tests) $(ls /var/lib/docker/image) $(docker exec client wget -qO- web/page) $(
    psql -h db -U postgres -Atc "SELECT (SELECT count(*) FROM orders), count(*) FROM customers")"'
  assert_contains "$output" "seen /src orders shop.sh overlay2 hello 1000|10000"
}

@test "four cells find a unit of systemd running, and the one that fails opens on another machine" {
  copy_out unit/{Dockerfile,web.service} tests/unit.sh
  fail_one_cell tests/unit.sh
  run --separate-stderr in_network bash -ec "$(shell_after 'run the same matrix in it:')"
  assert_last_cell_was_saved
  local pid
  pid=$(in_network aenv run unit -- systemctl show -P MainPID web)

  aenv-push "$failed" dir:failures:last
  open_elsewhere 'echo "seen $(cat /proc/1/comm) $(systemctl show -P MainPID web) $rows $(busybox wget -qO- 127.0.0.1/page)"'
  assert_contains "$output" "seen systemd $pid 1000 1000"
}
