#!/usr/bin/env bats
# Hosts as they are run: jobs that share a state directory, cleaners of /tmp, and container images.
# shellcheck disable=SC2016,SC2030,SC2031
load ../lib/helpers
load ../lib/vm
load ../lib/aenv-ublkd
load ../lib/registry

# processes_with NAME=VALUE
processes_with() {
  grep -lszxF "$1" /proc/[0-9]*/environ | cut -d/ -f3
}

# end_job NAME: as a CI runner does, by the mark in the environment.
end_job() {
  local pid
  for pid in $(processes_with "JOB=$SCRATCH/$1"); do kill -KILL "$pid" 2>/dev/null || true; done
}

# in_job NAME COMMAND...
in_job() {
  JOB=$SCRATCH/$1 "${@:2}"
}

# writes_much VM [PREFIX...]
writes_much() {
  "${@:2}" aenv-vm exec "$1" -- dd if=/dev/urandom of=/big bs=1M count=12 conv=fsync status=none
}

runtime_folder() {
  local folder
  for folder in {/run,/tmp,/dev/shm}/aenv-ublkd-"$EUID"-*; do
    if [[ $folder/home -ef $AENV_STATE_DIR/run/ublkd/lock ]]; then echo "$folder"; fi
  done
}

@test "the daemon, its keeper and the fetcher take nothing from the job that starts them" {
  aenv-push box dir:repository:box
  AENV_STATE_DIR=$(other_state lazy)
  aenv-pull dir:repository:box --name box
  mkdir job
  (
    cd job && umask 0 && ulimit -S -f 100000 -n 200 -s 1024 -t 1000 -v 8000000
    export TMPDIR=$PWD HOME=$PWD AWS_SECRET_ACCESS_KEY=secret https_proxy=http://127.0.0.1:1 PATH=$PWD:$PATH
    in_job a taskset 1 choom -n 500 -- aenv-ublkd add box --transport nbd
  )
  local pid
  for pid in "$(daemon_field pid)" "$(daemon_field keeper_pid)" "$(aenv-cache status --json | jq .fetcher.pid)"; do
    assert_equal "$(tr '\0' '\n' <"/proc/$pid/environ" | grep -v '^AENV_' | cut -d= -f1 | sort | xargs)" "HOME PATH"
    refute grep -F "$PWD/job" "/proc/$pid/environ"
    assert_equal "$(readlink "/proc/$pid/cwd") $(<"/proc/$pid/oom_score_adj")" "/ 0"
    assert_equal "$(prlimit --pid "$pid" --fsize --cpu --as --stack --raw --noheadings -o SOFT | xargs)" "unlimited unlimited unlimited 8388608"
    grep -x $'Umask:\t0077' "/proc/$pid/status"
    (($(nproc) == 1)) || refute grep -x $'Cpus_allowed_list:\t0' "/proc/$pid/status"
  done
}

@test "the end of a job harms neither another job's VM, nor a pool, nor a VM that the job woke" {
  in_job a aenv-vm start box --name first
  in_job a aenv-vm pool box --size 1
  in_job b aenv-vm start box --name pooled
  in_job b aenv-vm start box --name sleeper --cold --idle 1s
  wait_for 60 state_is sleeper paused
  in_job a aenv-vm ttl sleeper --idle 1h
  in_job a guest sleeper 'echo kept >/dev/shm/note'
  end_job a
  wait_for 10 state_is first lost
  writes_much pooled
  assert_equal "$(guest sleeper 'cat /dev/shm/note')" kept
  aenv-vm pool box --size 0
}

@test "a job's hard limits, which only root could lift, reach no other job's VM" {
  local seeded=$AENV_STATE_DIR limited=(prlimit --fsize=8000000 nice) daemon
  become_user
  cp -a "$seeded" "$AENV_STATE_DIR"
  if ((EUID == 0)); then chown -R 65534:65534 "$AENV_STATE_DIR"; fi
  as_user aenv run box -- true
  as_user aenv-ublkd stop
  as_user "${limited[@]}" aenv-vm start box --name first
  as_user "${limited[@]}" aenv-vm pool box --size 1
  daemon=$(daemon_field pid)
  as_user aenv-vm start box --name second
  writes_much second as_user
  as_user aenv-snap create second
  as_user aenv-vm exec first -- sh -c 'echo alive >/file; sync'
  # The limited job does not take the daemon back.
  assert_differs "$(daemon_field pid)" "$daemon"
  daemon=$(daemon_field pid)
  as_user "${limited[@]}" aenv-vm start box
  assert_equal "$(daemon_field pid)" "$daemon"
  as_user aenv-vm pool box --size 0
}

@test "a pooled VM and one that wakes read their remote layers with the login of whoever takes them" {
  needs docker-registry htpasswd openssl
  needs_private_network
  start_private_registry
  docker_config '{"auths":{"'"$PRIVATE_REGISTRY"'":{"username":"user","password":"pass:word"}}}'
  export AENV_CA_FILE=$PWD/cert.pem AENV_DOWNLOAD_RATE=0
  in_network aenv-push box "docker://$PRIVATE_REGISTRY/box"
  AENV_STATE_DIR=$(other_state lazy)
  in_network aenv-pull "$PRIVATE_REGISTRY/box" --name box
  reads_from_source() {
    aenv-cache clear
    aenv-cache stop
    # With this note, the command below would start the fetcher itself, where the daemon should.
    rm -f "$AENV_STATE_DIR/cache/saved-remotely"
    guest "$1" 'echo 3 >/proc/sys/vm/drop_caches; cat /bin/busybox' | cmp - "$(command -v busybox)"
    (($(aenv-cache status --json | jq .fetcher.fetched_bytes) > 0))
  }
  in_network aenv-vm pool box --size 1
  in_network aenv-vm start box --name a
  in_network aenv-vm pool box --size 0
  reads_from_source a
  aenv-vm ttl a --idle 1s
  wait_for 60 state_is a paused
  aenv-ublkd stop
  aenv-vm ttl a --idle 1h
  in_network aenv-vm exec a -- true
  reads_from_source a
}

@test "a daemon whose installation goes with its job is succeeded by that of another job" {
  mkdir job
  cp -al "$BUILD"/{bin,libexec} job 2>/dev/null || cp -a "$BUILD"/{bin,libexec} job
  job/bin/aenv-vm start box --name first
  aenv-vm start box --name second
  guest second 'echo kept >/dev/shm/note'
  aenv-vm rm first
  rm -r job
  runs_ours() { [[ /proc/$(daemon_field pid)/exe -ef $BUILD/bin/aenv-ublkd ]]; }
  wait_for 20 runs_ours
  writes_much second
  kill_daemon
  assert_equal "$(guest second 'echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/note; wc -c </big' | xargs)" "kept $((12 << 20))"
}

@test "VMs and exports outlive a cleaning of /tmp, and the daemon's next restart" {
  export AENV_MEMORY_EXPORT=file
  needs_qemu
  needs qemu-io
  local disk
  aenv-vm start box --name a
  disk=$(aenv-ublkd add box --transport nbd)
  rm -r "$(runtime_folder)"
  wait_for 10 qemu-io -r -f raw -c 'read 0 4k' "$disk"
  assert_equal "$(stat -c %a "$(runtime_folder)")" 700
  rm -r "$(runtime_folder)"
  aenv-ublkd restart
  writes_much a
  rm -r "$(runtime_folder)"
  succeeds aenv run box -- true
}

@test "a state directory in the lower layer of an overlay, as in a container image, works whole" {
  ((EUID == 0)) || skip "this needs root, for the mount"
  aenv-volume create data --size 64M
  aenv-volume create unused --size 64M
  aenv-vm start box --name gone --volume data:/data
  aenv-vm start box --name kept
  guest kept 'echo kept >/dev/shm/note'
  aenv-snap create kept --name saved
  aenv-vm pause gone kept
  aenv-vm kernel import "$BUILD"/libexec/aenv/kernel
  aenv-ublkd add box --rw --transport nbd
  aenv-ublkd stop
  mkdir lower upper scratch merged
  mv "$AENV_STATE_DIR" lower/state
  mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=scratch,redirect_dir=off merged || skip "there is no overlayfs"
  OVERLAY=$PWD/merged AENV_STATE_DIR=$PWD/merged/state

  succeeds aenv-vm rm gone
  succeeds aenv-volume rm unused
  succeeds aenv run saved --volume data:/data -- cp /dev/shm/note /data
  succeeds aenv-vm resume kept
  succeeds aenv-snap create kept
  assert_equal "$(guest "$(aenv-fork kept)" 'cat /dev/shm/note')" kept
  succeeds aenv-vm kernel import "$BUILD"/libexec/aenv/kernel
  succeeds aenv-vm rm --all
  succeeds aenv-ublkd rm "$(aenv-ublkd ls --json | jq -r '.[] | select(.writable).id')"
  succeeds aenv-snap rm saved
  aenv-store gc --older-than 0
  aenv-store fsck
  prints_nothing ls "$AENV_STATE_DIR/vms"
}

OVERLAY=
teardown() {
  if [[ $OVERLAY ]]; then stop_state "$AENV_STATE_DIR" && umount --lazy "$OVERLAY"; fi
  common_teardown
}

@test "set-up has a list of packages for each distribution" {
  assert_contains "$("$ROOT/scripts/setup" --list=debian run | xargs)" " passt "
  assert_contains "$("$ROOT/scripts/setup" --list=ubuntu-22.04 run | xargs)" " g++-12 "
  "$ROOT/scripts/setup" --list=ubuntu-22.04 run test >jammy
  refute grep -x passt jammy
  "$ROOT/scripts/setup" --list=fedora run test lint bench sanitize package >fedora
  grep -x fmt-devel fedora
  refute grep -e '-dev$' fedora
  run -2 "$ROOT/scripts/setup" --list=plan9 run
}
