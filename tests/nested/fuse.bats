#!/usr/bin/env bats

load ../lib/helpers
load ../lib/aenv-ublkd

@test "a user who is not root is served over FUSE, across the death of the daemon" {
  become_user
  as_user test -w /dev/fuse || skip "only root may open /dev/fuse here; use scripts/nested"
  head -c 1M /dev/urandom >disk.raw
  aenv-lsmt import disk.raw -o base.lsmt
  chmod a+r disk.raw base.lsmt
  file=$(as_user aenv-ublkd add base.lsmt --transport fuse)
  kill_daemon
  as_user cmp "$file" disk.raw
  as_user aenv-ublkd stop
  refute grep -F "${file%/*}" /proc/self/mountinfo
}
