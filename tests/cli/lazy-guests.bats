#!/usr/bin/env bats
# Guests whose disks and memory are remote.
# shellcheck disable=SC2016,SC2154

load ../lib/helpers
load ../lib/vm
load ../lib/registry
load ../lib/lazy

# A snapshot "ready" in the folder "repo". It has a process that counts, and 24 MiB of noise in memory and on disk.
push_snapshot() {
  aenv-vm start box --name a
  guest a 'dd if=/dev/urandom of=/dev/shm/held bs=1M count=24 2>/dev/null; dd if=/dev/urandom of=/file bs=1M count=24 2>/dev/null'
  aenv-vm exec a -d -- sh -c 'i=0; while sleep 0.1; do i=$((i + 1)); echo $i >/dev/shm/n; mv /dev/shm/n /dev/shm/count; done'
  SUMS=$(aenv-vm exec a -- md5sum /dev/shm/held /file)
  aenv-snap create a --name ready
  aenv-vm rm a
  aenv-push ready dir:repo:ready
}

# pull_into NAME: goes on in a new state directory that has the snapshot, and a fetcher.
pull_into() {
  AENV_STATE_DIR=$(other_state "$1")
  succeeds aenv-pull dir:repo:ready --name ready
  start_fetcher
}

# disk_is_cached true|false
disk_is_cached() {
  aenv-cache ls --json | json_holds "any(.id == \$top and .cached_bytes > 20 * 1048576) == $1" \
    --argjson top "$(aenv-store inspect ready | jq '.disk[-1].digest')"
}

@test "a snapshot is restored without its memory or disk being downloaded, and its trace serves the next host" {
  needs_fuse
  push_snapshot
  pull_into first
  aenv-vm start ready --name b
  guest b 'before=$(cat /dev/shm/count); until [ "$(cat /dev/shm/count)" != "$before" ]; do sleep 0.1; done'
  local total misses
  total=$(aenv-cache ls --json | jq 'map(.blob_size_bytes) | add')
  fetcher_has ".fetched_bytes < $total - 40 * 1048576"
  misses=$(aenv-cache status --json | jq .fetcher.misses)
  aenv-push ready dir:repo:ready
  assert_equal "$(aenv-vm exec b -- md5sum /dev/shm/held /file)" "$SUMS"

  # What is built on remote layers works like anything else.
  guest b 'echo later >/later'
  aenv-snap create b --name later
  aenv-vm pause b
  aenv-cache clear
  aenv-vm resume b
  assert_equal "$(aenv-vm exec "$(aenv-fork b)" -- md5sum /dev/shm/held /file)" "$SUMS"
  assert_equal "$(aenv run later -- cat /later)" later
  aenv-vm rm --all

  pull_into second
  aenv run ready -- true
  fetcher_has ".misses < $misses / 3 and .recordings == 0"
}

@test "a resume and a fork prefetch the trace, and neither they nor a cold boot record one" {
  needs_fuse
  # Or the pause would have all the layers downloaded.
  export AENV_DOWNLOAD_RATE=0
  push_snapshot
  pull_into first
  aenv-vm start ready --name b
  guest b 'echo 1 >/proc/sys/vm/drop_caches; md5sum /file'
  aenv-cache trace ready -o trace
  aenv-vm pause b
  # Only the trace would bring back the file, which the guest has no reason to read again.
  aenv-cache clear
  aenv-fork b --name c
  wait_for 30 disk_is_cached true
  aenv-vm rm c
  aenv-cache clear
  disk_is_cached false
  aenv-vm resume b
  wait_for 30 disk_is_cached true

  aenv-cache trace ready --forget
  aenv-fork b
  aenv-vm start ready --cold
  fails 3 "has no trace" aenv-cache trace ready
}

needs_no_source() {
  [[ $(aenv-cache status --json | jq .needed_layers) == 0 ]]
}

is_waiting() {
  [[ $(field "$1" .waiting_for) == *"dir:$PWD/repo"* ]]
}

@test "while the source is away guests wait and a paused VM stays whole, and a prune takes nothing from it" {
  needs_fuse
  export AENV_DOWNLOAD_RATE=0 AENV_FETCH_TIMEOUT=1s
  push_snapshot
  pull_into first
  local vm memory disk
  for vm in paused memory disk removed; do aenv-vm start ready --name $vm; done
  guest paused 'echo precious >/dev/shm/work'
  aenv-vm pause paused
  wait_for 10 has_lease repo
  aenv-repo rm dir:repo:ready
  aenv-repo prune dir:repo --grace 0
  guest disk 'echo 1 >/proc/sys/vm/drop_caches'

  mv repo away
  fails 75 "dir:$PWD/repo: the folder is missing or empty; it stays paused" aenv-vm resume paused
  state_is paused paused
  aenv-vm exec disk -- md5sum /file >disk.sum 2>disk.err 3>&- &
  disk=$!
  wait_for 30 is_waiting disk
  aenv-vm exec memory -- md5sum /dev/shm/held >memory.sum 3>&- &
  memory=$!
  aenv-vm exec removed -d -- md5sum /dev/shm/held &>/dev/null 3>&- &
  wait_for 30 is_waiting memory
  wait_for 30 grep -q "is waiting for remote layer" disk.err
  assert_contains "$(aenv-vm ls 2>&1)" "VM memory is waiting for"
  run --separate-stderr aenv-vm pause memory
  assert_equal "$status" 75
  succeeds aenv-vm rm removed

  mv away repo
  wait "$memory"
  wait "$disk"
  assert_equal "$(cat memory.sum disk.sum)" "$SUMS"
  assert_equal "$(field memory .waiting_for)" null

  # Running again, it still counts as saved.
  aenv-vm rm memory disk
  aenv-vm resume paused
  succeeds aenv-cache status --json
  assert_json '.needed_layers > 0'
  aenv-vm pause paused

  # Once its layers are downloaded, it needs no source.
  unset AENV_DOWNLOAD_RATE
  aenv-cache stop
  aenv-store gc
  wait_for 60 needs_no_source
  rm -r repo
  aenv-vm resume paused
  assert_equal "$(guest paused 'cat /dev/shm/work; md5sum /dev/shm/held /file')" "precious"$'\n'"$SUMS"
}

@test "a snapshot and a build come to stand on their own, and a guest that only runs downloads nothing" {
  aenv-push box dir:repo:box
  printf 'FROM box\nENV BUILT=yes\n' >Dockerfile
  AENV_STATE_DIR=$(other_state snapshot)
  aenv-pull dir:repo:box --name box
  aenv-vm start box --name a
  succeeds aenv-cache ls --json
  assert_json 'length > 0 and all(.needed_by == [])'
  aenv-snap create a --name saved
  wait_for 30 has_no_remote_layers

  AENV_STATE_DIR=$(other_state build)
  aenv-pull dir:repo:box --name box
  aenv-build . --name built
  wait_for 30 has_no_remote_layers
}

@test "without FUSE a snapshot's memory is fetched whole, and its disk is not" {
  push_snapshot
  pull_into first
  env AENV_MEMORY_EXPORT=file aenv-vm start ready --name b
  succeeds aenv-cache ls --json
  assert_json 'map(.blob_size_bytes - .cached_bytes) | add > 20 * 1048576'
  assert_equal "$(aenv-vm exec b -- md5sum /dev/shm/held /file)" "$SUMS"
}

@test "snapshots totalling ten times the cache's limit run in turn within it" {
  export AENV_CACHE_SIZE=8M AENV_DOWNLOAD_DELAY=0
  local n sums=()
  for n in 1 2 3 4 5 6 7; do
    aenv-vm start box --name a
    sums[n]=$(guest a 'dd if=/dev/urandom of=/file bs=1M count=12 2>/dev/null; md5sum /file')
    aenv-push "$(aenv-snap create a)" "dir:repo:$n"
    aenv-vm rm a
  done
  AENV_STATE_DIR=$(other_state small)
  start_fetcher
  # One pass over the files may count both one that is then evicted and the one that takes its room.
  (while cache_is_within 8388608 || cache_is_within 8388608; do sleep 0.05; done && touch exceeded) 3>&- &
  local watcher=$!
  for n in 1 2 3 4 5 6 7; do
    assert_equal "$(aenv run "dir:repo:$n" -- sh -c 'echo 1 >/proc/sys/vm/drop_caches; md5sum /file')" "${sums[n]}"
  done
  kill "$watcher"
  [[ ! -e exceeded ]]
  fetcher_has '.fetched_bytes > 10 * 8388608'
  (($(du -sb "$AENV_STATE_DIR/layers" | cut -f1) < 100000))
}
