#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

@test "--disk-size grows the filesystem, and snapshots keep the size" {
  aenv-vm start box --name a --disk-size 100G
  size_gib() { guest "$1" 'echo $(($(stat -f -c "%b * %S" /) >> 30))'; }
  (($(size_gib a) > 95))
  aenv-snap create a --name grown
  aenv-vm start grown --name b
  (($(size_gib b) > 95))
  assert_disk_is_sound grown
  fails 2 "cannot shrink" aenv-vm start grown --disk-size 64G
}

@test "drives are mounted, and snapshots, forks and cold boots carry them" {
  aenv-vm start box --name a --drive box:/data --drive box:/mnt/tools:ro
  guest a 'echo mine >/data/file; cmp /mnt/tools/etc/passwd /etc/passwd'
  exits 1 'Read-only file system' guest a 'touch /mnt/tools/file'
  aenv-fork a --name forked --drive box:/more
  guest forked 'echo theirs >/data/file; test -e /more/etc/passwd'
  aenv-snap create a --name ready
  aenv-vm start ready --name cold --cold
  aenv-vm pause forked
  aenv-vm resume forked
  assert_equal "$(guest cold 'cat /data/file')" mine
  exits 1 'Read-only file system' guest cold 'touch /mnt/tools/file'
  assert_equal "$(guest forked 'sync; echo 3 >/proc/sys/vm/drop_caches; cat /data/file')" theirs
  succeeds aenv run box --drive box:/data -- test -e /data/etc -a ! -e /data/file

  fails 2 "/data already has a disk" aenv-vm start ready --drive box:/data/
  fails 2 "at most 4 drives" aenv-fork forked --drive box:/x --drive box:/y
  fails 2 "REF:PATH" aenv-vm start box --drive box:relative
  fails 3 "no image or snapshot 'nothing'" aenv-vm start box --drive nothing:/x
}

# A limit can only make these slower, so a slow host cannot fail them.
@test "disk limits hold, also in a fork" {
  aenv-vm start box --name slow --disk-rate 2M
  aenv-vm start box --name rare --disk-iops 50
  aenv-fork rare --name child
  local began=$SECONDS
  guest slow 'dd if=/dev/vda of=/dev/null bs=256k count=40 iflag=direct status=none'
  ((SECONDS - began >= 3))
  began=$SECONDS
  guest child 'dd if=/dev/vda of=/dev/null bs=4k count=250 iflag=direct status=none'
  ((SECONDS - began >= 3))
}

frees_memory() {
  aenv-vm start box --name a --memory 768M
  guest a 'head -c $((1 << 20)) /dev/urandom >/seed; for i in $(seq 100); do cat /seed; done >/dev/shm/shared'
  local sum vmm full
  sum=$(guest a 'md5sum </dev/shm/shared')
  aenv-snap create a --name ready
  aenv-fork -n 2 ready --name clone
  vmm=$(field clone-1 .vmm_pid)
  guest clone-1 'for i in $(seq 200); do cat /seed; done >/dev/shm/own'
  full=$(private_kib "$vmm")
  guest clone-1 'rm /dev/shm/own /dev/shm/shared'
  gave_back() { (($(private_kib "$vmm") < full - 160 * 1024)); }
  wait_for 90 gave_back
  succeeds aenv-snap create clone-1 --json
  assert_json '.memory_bytes < 60 * 1048576'
  assert_equal "$(guest clone-2 'md5sum </dev/shm/shared')" "$sum"
  assert_equal "$(aenv run ready -- sh -c 'md5sum </dev/shm/shared')" "$sum"
}

@test "a clone gives freed memory back, and the memory that it shares stays intact" {
  frees_memory
}

@test "the same holds where the shared memory is a plain file" {
  AENV_MEMORY_EXPORT='file' frees_memory
}

@test "cached files that lie unused are freed" {
  aenv-vm start box --name a
  guest a 'head -c $((64 << 20)) /dev/zero >/cold; sync; cd /sys/module/damon_reclaim/parameters; [ "$(cat kdamond_pid)" -gt 0 ]
    echo N >enabled; echo 20000 >sample_interval; echo 200000 >aggr_interval; echo 500000 >min_age; echo Y >enabled'
  wait_for 90 guest a '[ "$(awk "/^Cached/ { print \$2 }" /proc/meminfo)" -lt 40000 ]'
}
