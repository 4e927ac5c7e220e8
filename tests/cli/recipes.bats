#!/usr/bin/env bats
# Runs what aenv-recipes(7) shows, as a reader would copy it out.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm
load ../lib/images
load ../lib/recipes

check_out_project() {
  copy_out ci/{Dockerfile,data.sql,matrix.yaml,test.sh,run.sh,get-aenv.sh} .github/workflows/test.yml .gitlab-ci.yml
}

# A runner has no aenv of its own.
HOST_PATH=/usr/sbin:/usr/bin:/sbin:/bin

# The first job of all, whose cache the tests start from.
run_github_job() {
  local workflow=.github/workflows/test.yml temp=$SCRATCH/runner variables cache step
  choose_machine
  check_out_project
  expand() { sed "s|\${{ vars.ARCHIVE_URL }}|$ARCHIVE_URL|; s|\${{ runner.temp }}|$temp|; s|\${{ matrix.shard }}|$(yq -r '.jobs.test.strategy.matrix.shard[0]' $workflow)|"; }
  mapfile -t variables < <(yq -r '.jobs.test.steps[].env // {} | to_entries[] | "\(.key)=\(.value)"' $workflow | expand)
  cache=$(yq -r '.jobs.test.steps[] | select(.uses // "" | startswith("actions/cache")).with.path' $workflow | expand)
  aenv-pull --state-dir "$cache" "oci:$POSTGRES_IMAGE" --name postgres:15 >/dev/null
  : >added-path
  while read -r step; do
    env "${variables[@]}" "RUNNER_TEMP=$temp" "GITHUB_PATH=$PWD/added-path" "PATH=$(tr '\n' : <added-path)$HOST_PATH" \
      bash -ec "$(jq -r . <<<"$step")" </dev/null
  done < <(yq -c '.jobs.test.steps[].run // empty | select(contains("sudo") | not)' $workflow) >job.tap 2>job.errors
  mounts_under "$cache" >job.mounts
  tar --create --file cache.tar --directory "$cache" . 2>>job.errors
}

setup_file() {
  needs_kernel
  needs qemu-system-x86_64 busybox jq yq mandoc prove xmllint
  POSTGRES_IMAGE=$("$ROOT/tests/images/make-postgres-image" --if-cached 2>/dev/null) || return 0
  needs dpkg-query zstd curl
  [[ -z ${FILE_SKIPPED-} ]] || return 0
  ARCHIVE_URL=file://$(ZSTD_CLEVEL=1 "$ROOT/scripts/make-dist" "$BATS_FILE_TMPDIR")
  export FIRST_JOB=$BATS_FILE_TMPDIR/work ARCHIVE_URL
  seed_state run_github_job
}

# restore_cache DIR
restore_cache() {
  [[ ${FIRST_JOB-} ]] || skip "run tests/images/make-postgres-image"
  mkdir -p "$1"
  tar --extract --touch --file "$FIRST_JOB/cache.tar" --directory "$1"
}

@test "the GitHub job builds the template, runs its shard, and leaves a cache at rest" {
  restore_cache "$AENV_STATE_DIR"
  prints_nothing cat "$FIRST_JOB"/job.{errors,mounts}
  assert_contains "$(prove --norc --exec cat "$FIRST_JOB/job.tap")" "Tests=4,"
  assert_equal "$(xmllint --xpath 'count(//testcase[system-out and not(failure)])' "$FIRST_JOB/results/junit.xml")" 4
  assert_contains "$(cat "$FIRST_JOB"/results/1-*/output.log)" "DELETE 10000"
  no_vms
  aenv-store fsck
}

@test "the GitLab job finds the template in its cache, and fails when a cell does" {
  check_out_project
  local cache template
  cache=$(yq -r '.test.cache.paths[0]' .gitlab-ci.yml)
  restore_cache "$cache"
  template=$(aenv-snap ls -q --state-dir "$cache")
  job() {
    env "HOME=$PWD" "PATH=$HOST_PATH" "CI_PROJECT_DIR=$PWD" CI_NODE_INDEX=2 "CI_NODE_TOTAL=$(yq .test.parallel .gitlab-ci.yml)" \
      bash -ec "$(yq -r '.test.script[]' .gitlab-ci.yml)"
  }
  succeeds job
  assert_equal "$(cat - "$FIRST_JOB/job.tap" <<<"$output" | sed -n 's/^ok [0-9]* - //p' | sort -u | wc -l)" 8
  assert_equal "$(aenv-snap ls -q --state-dir "$cache")" "$template"

  printf 'table: [orders]\ndamage: [TRUNCATE %%s, ANALYZE %%s]\n' >ci/matrix.yaml
  fails 1 "1 of 1 cells failed" job
  assert_equal "$(xmllint --xpath 'string(//testcase[failure]/@name)' "$(yq -r .test.artifacts.reports.junit .gitlab-ci.yml)")" \
    "table=orders damage=ANALYZE %s"
}

@test "eight cells at once each destroy the template's data, and see only their own damage" {
  restore_cache "$AENV_STATE_DIR"
  echo 'n: [1, 2, 3, 4, 5, 6, 7, 8]' >matrix.yaml
  # Each keeps only the orders of its own eighth, and looks once all have done so: through the running server, and
  # then from the disk alone.
  cat >cell.sh <<'SCRIPT'
look() { psql -Atc "SELECT count(*), min(id % 8), max(id % 8), to_regclass('customers') IS NULL,
  (SELECT string_agg(tablename, ' ') FROM pg_tables WHERE tablename LIKE 'wreck%') FROM orders"; }
psql -qAt -c 'SELECT pg_postmaster_start_time()' -c 'SELECT count(*) FROM orders, (SELECT 1 FROM customers LIMIT 1) c' \
  -c "DELETE FROM orders WHERE id % 8 <> $n - 1; DROP TABLE customers; CREATE TABLE wreck$n (); CHECKPOINT"
echo destroyed
until [ -e /tmp/go ]; do sleep 1; done
look
pg_ctl -s -m immediate stop && pg_ctl -s -l /tmp/log start
look
SCRIPT
  aenv-fork shop --matrix matrix.yaml -j 8 --name cell -- sh -ec "$(cat cell.sh)" >out &
  local fork=$! n began seen
  for n in {1..8}; do wait_for 120 grep -qs destroyed "aenv-results/$n-$n/output.log"; done
  for n in {1..8}; do aenv-vm exec "cell-$n" -u root -- sh -c 'sync; echo 3 >/proc/sys/vm/drop_caches; touch /tmp/go'; done
  assert_status 0 "$fork"

  # No cell started a server: all woke with the template's.
  succeeds aenv run shop -- psql -At -c 'SELECT pg_postmaster_start_time()' -c 'SELECT count(*) FROM orders'
  began=${lines[0]}
  assert_equal "${lines[1]}" 10000
  for n in {1..8}; do
    seen="1250|$((n - 1))|$((n - 1))|t|wreck$n"
    assert_equal "$(cat "aenv-results/$n-$n/output.log")" "$(printf '%s\n' "$began" 10000 destroyed "$seen" "$seen")"
  done
}

@test "the nightly rebuild is silent, outlasts a bad night, clears up and rolls back" {
  needs systemd-analyze
  local here=$BATS_TEST_TMPDIR/work stray first name variables=()
  copy_out /srv/templates/web.yaml /usr/local/bin/rebuild-templates /etc/cron.d/templates \
    /etc/systemd/system/templates.{service,timer}
  sed -i -E "s#/(usr/local|srv)/#$here&#g" etc/cron.d/* etc/systemd/system/*
  ln -s "$BUILD"/bin/* usr/local/bin
  # The host's own units may give it the status 1.
  run systemd-analyze verify etc/systemd/system/*
  ((status <= 1))
  refute grep templates <<<"$output"
  for name in "${!AENV_@}"; do variables+=("$name=${!name}"); done
  bare() { env -i "${variables[@]}" "$(grep ^PATH= etc/cron.d/templates)" /bin/sh -c "$1"; }
  cron() { bare "$(tail -n 1 etc/cron.d/templates | cut -d' ' -f7-)"; }
  timer() { bare "$(sed -n 's/^ExecStart=//p' etc/systemd/system/*.service)"; }
  served() { aenv run web -- wget -qO- http://127.0.0.1/; }

  aenv-pull "oci:$(busybox_image)" --name busybox:stable
  mkdir srv/templates/site
  echo monday >srv/templates/site/index.html
  succeeds cron
  assert_equal "$output $(served)" " monday"
  first=$(aenv-snap ls -q)

  layer stray.tar 'f stray'
  make_layout stray stray.tar
  stray=$(aenv-pull oci:stray --size 64M)
  find "$AENV_STATE_DIR" -path "$AENV_STATE_DIR/run" -prune -o -exec touch -h -d '3 days ago' {} +
  mv srv/templates/site site
  run --separate-stderr timer
  [[ $status -gt 0 && $status -lt 125 && $stderr == *"web.yaml line 5"* ]] || complain "expected the step to be named"
  assert_equal "$(served)" monday
  fails 3 "no image or snapshot" aenv-store inspect "$stray"

  mv site srv/templates
  succeeds timer
  assert_equal "$(aenv-snap ls -q)" "$first"
  echo thursday >srv/templates/site/index.html
  succeeds timer
  assert_equal "$output $(served)" " thursday"
  eval "$(block_after 'the one before comes back')"
  assert_equal "$(served)" monday
}

@test "the hunt finds the layer that broke a file, though a later one wrote it too" {
  write_layer() {
    mkdir -p "$1/etc"
    printf '%b\n' "$3" >"$1/etc/$2"
    tar --create --file "$1.tar" --directory "$1" etc
  }
  write_layer install app.conf 'tls = on'
  write_layer other hosts localhost
  write_layer break app.conf 'tls = off'
  write_layer tune app.conf 'tls = off\nworkers = 4'
  history_of() { echo ".history = $(printf '%s\n' "$@" | jq -Rc '{created_by: "RUN \(.)"}' | jq -sc .)"; }
  CONFIG_EDIT=$(history_of install other) make_layout one {install,other}.tar
  CONFIG_EDIT=$(history_of install other break tune) make_layout two {install,other,break,tune}.tar
  aenv-pull oci:one --name app:1 --size 64M
  aenv-pull oci:two --name app:2 --size 64M

  run -1 --separate-stderr sh -ec "$(block_after 'None of this starts a VM')"
  assert_equal "${lines[0]}$stderr" $'M\t/etc/app.conf\tcontent'
  [[ $output == *"/etc/app.conf  RUN tune"*$'< tls = on\n---\n> tls = off\n> workers = 4' ]] || complain "the culprit"

  copy_out broken-since
  succeeds sh -c "$(block_after 'For example:')"
  assert_equal "$output" "RUN break"
  run -1 ./broken-since app:1 /etc/app.conf grep -x 'tls = on'
  assert_equal "$output" "it is not broken"
  run -1 ./broken-since app:2 /etc/app.conf grep nothing
  assert_equal "$output" "it never passed"
  fails 3 nothing ./broken-since nothing /etc/app.conf cat
}
