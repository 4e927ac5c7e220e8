#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

# on VOLUME SCRIPT: runs shell text in a new VM, in the volume.
on() {
  aenv run box --volume "$1:/data" -- sh -ec "cd /data; $2"
}

volume() {
  aenv-volume ls --json --filter "name=$1" | jq -r ".[0] | $2"
}

@test "a volume outlives its VMs and gc, with no sync by the guest" {
  succeeds aenv-volume create cache --size 1G --label job=1
  assert_equal "$output" cache
  prints_nothing on cache 'ls -A; echo one >file'
  aenv-vm start box --name a --volume cache:/data
  guest a 'echo two >>/data/file'
  aenv-vm pause a
  aenv-vm rm a
  aenv-vm start box --name b --volume cache:/data --cold
  guest b 'echo three >>/data/file'
  aenv-vm ttl b 100ms --on-ttl remove
  wait_for 60 no_vms
  aenv-store gc --older-than 0
  aenv-store fsck
  assert_equal "$(on cache 'echo $(cat file)')" "one two three"
  succeeds aenv-store df --json
  assert_json '.items[] | select(.kind == "volume") | .names == ["cache"] and .exclusive_bytes > 0'

  local layers
  mapfile -t layers < <(volume cache '.layers[]')
  assert_equal "$(aenv-lsmt get "${layers[@]}" --path /file | xargs)" "one two three"
  rm -f "${layers[-1]}"
  run aenv-store fsck
  assert_equal "$status" 4
  assert_contains "$output" "volume cache"
}

@test "a volume has one writer or many readers" {
  aenv-volume create data --from box
  aenv-vm start box --name writer --volume data:/data
  guest writer 'test -e /data/etc/passwd; echo written >/data/file'
  fails 75 "VM writer is writing the volume 'data'" aenv-vm start box --volume data:/data:ro
  fails 1 "VM writer uses" aenv-volume rm data
  assert_equal "$(volume data .writer)" "$(field writer .id)"
  aenv-vm rm writer

  aenv-fork -n 2 box --name reader --volume data:/data:ro
  assert_equal "$(guest reader-2 'cat /data/file')" written
  exits 1 'Read-only file system' guest reader-1 'touch /data/file'
  assert_equal "$(volume data '.readers | length')" 2
  fails 75 "is reading the volume" aenv-vm start box --volume data:/data
  fails 2 "only one writer" aenv-fork -n 2 box --volume data:/data
  aenv-vm rm --all

  seq 3 | xargs -P3 -I{} sh -c 'aenv-vm start box --volume data:/data >/dev/null 2>&1; echo $?' >statuses
  assert_equal "$(sort statuses | xargs)" "0 75 75"
}

@test "clones, forks and snapshots have copies of their own" {
  aenv-volume create data
  aenv-vm start box --name a --volume data:/data
  guest a 'head -c $((4 << 20)) /dev/urandom >/data/large; echo first >/data/file'
  succeeds aenv-volume clone data early
  aenv-fork a --name child
  guest child 'echo child >/data/file'
  aenv-snap create a --name ready
  guest a 'echo second >/data/file'
  aenv-vm rm a child

  aenv-volume clone data late
  assert_equal "$(volume late .layers)" "$(volume data .layers)"
  on late 'echo third >file'
  assert_equal "$(aenv run ready --volume data:/a --volume early:/b --volume late:/c -- cat {/data,/a,/b,/c}/file | xargs)" \
    "first second first third"
  aenv-volume rm data
  aenv-store gc --older-than 0
  assert_equal "$(on late 'wc -c <large')" $((4 << 20))
}

@test "what a lost writer flushed reaches the volume, and a failure to save it loses nothing" {
  aenv-volume create data
  aenv-vm start box --name a --volume data:/data
  guest a 'echo flushed >/data/file; sync'
  # It is lost while a clone is waiting for it.
  local supervisor clone
  supervisor=$(field a .supervisor_pid)
  kill -STOP "$supervisor"
  aenv-volume clone data copy &
  clone=$!
  has_socket() { [[ $(find "/proc/$clone/fd" -lname 'socket:*') ]]; }
  wait_for 30 has_socket
  kill -KILL "$supervisor"
  assert_status 0 "$clone"
  assert_equal "$(on copy 'cat file')" flushed
  state_is a lost
  fails 75 "VM a is writing" aenv-vm start box --volume data:/data
  mv "$AENV_STATE_DIR/volumes/data/volume.json" saved
  echo '{' >"$AENV_STATE_DIR/volumes/data/volume.json"
  fails 4 "volume.json" aenv-vm rm a
  mv saved "$AENV_STATE_DIR/volumes/data/volume.json"
  aenv-vm rm a
  assert_equal "$(on data 'cat file')" flushed
}

@test "a job that was killed, or whose time ran out, holds neither its volume nor its name" {
  aenv-volume create data
  local job
  start_job() {
    aenv run box --name job --volume data:/data -- sh -c "$1; echo up; sleep 1000" >up &
    job=$!
    wait_for 60 test -s up
    rm up
  }
  # The next job comes while the supervisor is still saving the volume.
  start_job 'echo unflushed >>/data/file'
  kill -KILL "$job"
  assert_status 137 "$job"
  start_job 'echo flushed >>/data/file; sync'
  # As when a runner kills all that a job started, or the power fails.
  kill -STOP "$job"
  kill -KILL "$(field job .supervisor_pid)" "$job"
  assert_status 137 "$job"

  aenv-vm start box --name job --volume data:/data
  guest job 'echo late >>/data/file'
  aenv-vm ttl job --idle 1ms
  wait_for 90 state_is job paused
  aenv-vm ttl job 1ms --on-ttl remove
  assert_equal "$(on data 'echo $(cat file)')" "unflushed flushed late"
  no_vms
}

@test "a run or a cell whose volume cannot be saved fails, and the next one saves it" {
  local record=$AENV_STATE_DIR/volumes/data/volume.json form job
  aenv-volume create data
  echo 'n: [1]' >matrix.yaml
  for form in run fork; do
    local options=(--name job-1)
    [[ $form == run ]] || options=(--name job --matrix matrix.yaml --retries 1)
    aenv "$form" box "${options[@]}" --volume data:/data -- \
      sh -c "echo $form >>/data/file; until [ -e /go ]; do sleep 0.1; done" >out 2>errors &
    job=$!
    wait_for 60 guest job-1 "grep -q $form /data/file"
    mv "$record" saved
    echo '{' >"$record"
    aenv-vm exec -d job-1 -- sh -c 'sleep 0.2; touch /go'
    assert_status 125 "$job"
    assert_contains "$(<errors)" "saving the volume 'data'"
    mv saved "$record"
  done
  assert_equal "$(on data 'echo $(cat file)')" "run fork"
}

@test "a volume that could not take all its writes on a full disk says so, and keeps what it had" {
  ((EUID == 0)) || skip "mounting a small filesystem needs root"
  local small status=0
  small=$(other_state small)
  mkdir "$small"
  mount -t tmpfs -o size=300M small "$small"
  cp -a "$AENV_STATE_DIR/." "$small"
  (
    trap 'rm -f "$small/filler"; aenv-vm rm --all; aenv-ublkd stop --force' EXIT
    export AENV_STATE_DIR=$small
    aenv-volume create data
    on data 'echo old >file'
    aenv-vm start box --name a --volume data:/data
    head -c "$(($(df --output=avail -B1 "$small" | tail -n 1) - (2 << 20)))" /dev/zero >"$small/filler"
    guest a 'dd if=/dev/urandom of=/data/large bs=1M count=8 status=none'
    run aenv-vm rm a
    assert_contains "$output" "volumes may lack the latest"
    rm "$small/filler"
    aenv-vm rm -f a
    assert_equal "$(on data 'cat file')" old
  ) 3>&- &
  wait $! || status=$?
  umount -l "$small"
  assert_equal "$status" 0
}

@test "the cells of a matrix write a volume in turn, or not at all" {
  aenv-volume create data
  echo 'n: [1, 2]' >matrix.yaml
  local matrix=(aenv-fork box --matrix matrix.yaml --volume data:/data)
  fails 125 "only one writer" "${matrix[@]}" -j 2 -- true
  fails 125 "without --keep-failed" "${matrix[@]}" -j 1 --keep-failed -- true
  succeeds "${matrix[@]}" -j 1 -- sh -c 'echo $n >>/data/file'
  assert_equal "$(on data 'echo $(cat file)')" "1 2"
}

@test "a volume inside another gets what is written there, in whatever order they are given" {
  aenv-volume create inner
  aenv-volume create outer
  aenv-vm start box --name a --volume inner:/data/sub --volume outer:/data
  guest a 'echo inner >/data/sub/file'
  aenv-vm rm a
  aenv-vm start box --name b --volume inner:/data/sub:ro
  assert_equal "$(guest b 'cat /data/sub/file')" inner
  fails 2 "would hide the one at /data/sub" aenv-fork b --volume outer:/data
}

@test "a writer of a removed volume leaves its successor alone" {
  aenv-volume create data
  aenv-vm start box --name a --volume data:/data
  guest a 'touch /data/old'
  aenv-volume rm data --in-use
  aenv-volume create data
  aenv-vm rm a
  prints_nothing on data 'ls -A'
}

@test "a volume that is rewritten again and again stays small" {
  aenv-volume create data
  for _ in 1 2 3 4 5 6; do on data 'rm -f file; sync; dd if=/dev/urandom of=file bs=1M count=4 status=none'; done
  (($(volume data .stored_bytes) < 16 << 20))
  (($(volume data '.layers | length') < 4))
}

@test "a new volume takes after the folder that it covers" {
  aenv-volume create data
  assert_equal "$(aenv run box --volume data:/tmp -u 1000 -- sh -c 'touch /tmp/file; stat -c %a /tmp')" 1777
}

@test "volumes are listed, filtered and removed, and bad input is refused" {
  aenv-volume create a --label job=1
  aenv-volume create 'team/b%' --label job=2 --size 32M
  fails 1 "already a volume 'a'" aenv-volume create a
  succeeds aenv-volume create a --if-missing
  fails 1 "already a volume 'a'" aenv-volume clone 'team/b%' a
  fails 2 "colon" aenv-volume create a:b
  fails 2 "cannot be a name" aenv-volume create ../x
  fails 2 "--size" aenv-volume create c --size 1K
  fails 3 "no volume 'c'" aenv-volume rm a c
  fails 3 "no volume 'c'" aenv-vm start box --volume c:/data
  fails 2 "NAME:PATH" aenv-vm start box --volume a
  fails 2 "given twice" aenv-vm start box --volume a:/x --volume a:/y
  assert_equal "$(aenv-volume ls -q | xargs)" "a team/b%"
  assert_equal "$(aenv-volume rm --filter label=job=2 --dry-run)" "team/b%"
  succeeds aenv-volume rm --filter label=job=2
  succeeds aenv-volume rm -f a c
  assert_equal "$(aenv-volume ls --json | jq length)" 0
}
