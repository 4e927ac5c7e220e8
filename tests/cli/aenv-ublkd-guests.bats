#!/usr/bin/env bats

load ../lib/helpers
load ../lib/vm
load ../lib/aenv-ublkd

@test "a guest that rewrites a file again and again takes the host's disk for it only a few times" {
  aenv-vm start box --name a
  # shellcheck disable=SC2016
  guest a 'for round in $(seq 10); do
      dd if=/dev/zero of=/same bs=1M count=8 conv=notrunc,fsync
      mkdir /$round; dd if=/dev/zero of=/$round/new bs=1M count=8 conv=fsync; rm -rf /$((round - 1))
    done 2>/dev/null; sync'
  succeeds aenv-ublkd ls --json
  assert_json '.[] | select(.upper_folder // "" | endswith("/disk0")).counters.written_bytes > 160 * 1048576'
  read -r kib _ < <(du -sk "$(jq -r '.[] | select(.upper_folder // "" | endswith("/disk0")).upper_folder' <<<"$output")"/*.data)
  ((kib < 40 * 1024))
}

@test "a VM whose memory export is lost with daemon and keeper is marked failed" {
  needs_fuse
  aenv-vm start box --name a
  kill_daemon_and_keeper
  wait_for 60 state_is a failed
}

@test "a VM whose disk is taken away is marked failed" {
  aenv-vm start box --name a
  aenv-ublkd rm --force "$(aenv-ublkd ls --json | jq -r '.[] | select(.upper_folder // "" | endswith("/disk0")).id')"
  wait_for 30 state_is a failed
}

@test "guests carry on when the block daemon is killed and upgraded under them" {
  guest_outlives_daemon
}
