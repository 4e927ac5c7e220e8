#!/usr/bin/env bats
# What any release has stored must open in every later one. Each archive in tests/fixtures holds a state directory,
# a repository and an upper that one release wrote, and never changes. When a format changes, add another:
#
#   FIXTURE=$PWD/tests/fixtures/VERSION.tar.gz bats tests/system/formats.bats
#
# Their guests are the stand-in's, since a real one's memory is large and restores only on a like processor.
load ../lib/helpers
load ../lib/images
load ../lib/fake-firecracker

write_everything() {
  layer one.tar 'd etc' 'f etc/motd text=first' 'f gone'
  layer two.tar 'f etc/motd text=second' 'f .wh.gone'
  make_layout layout one.tar two.tar
  aenv-pull oci:layout --size 16M --name image
  start image --name sleeper --label job=7
  ask sleeper poke 4096 remembered
  on_host aenv-snap create sleeper --name snapshot
  ask sleeper poke 8192 'since then'
  ask sleeper put written
  on_host aenv-vm pause sleeper
  aenv-volume create volume --from image
  aenv-push image dir:repository:image
  aenv-push snapshot dir:repository:snapshot
  printf '%-512s' flushed >sector
  nbdcopy --flush sector "$(aenv-ublkd add image --upper upper --transport nbd)"
  on_host aenv-ublkd stop --force
  aenv-store ls -q >ids
  cp -a "$AENV_STATE_DIR" state
  tar --create --gzip --file "$1" --owner=0 --group=0 --numeric-owner state repository upper ids
}

restores_snapshot() {
  assert_equal "$(aenv-lsmt get snapshot --path /etc/motd)" second
  start snapshot --name clone
  assert_equal "$(ask clone peek 4096)" remembered
  prints_nothing ask clone peek 8192
}

# open_everything ARCHIVE
open_everything() {
  mkdir "opened-${1##*/}" && cd "opened-${1##*/}" || return
  tar --extract --file "$1"
  stop_state "$AENV_STATE_DIR" nsenter --target "$HOST" --mount
  rm -rf "$AENV_STATE_DIR"
  mv state "$AENV_STATE_DIR"
  succeeds aenv-store gc --older-than 0
  succeeds aenv-store fsck
  aenv-store ls -q | diff - ids
  check_disk image
  assert_text etc/motd second
  refute grep ./gone tree.txt
  restores_snapshot
  assert_equal "$(aenv-volume ls -q)" volume
  assert_equal "$(aenv-vm ls --json --filter label=job=7 | jq -r '.[] | .name + " " + .state')" 'sleeper paused'
  on_host aenv-vm resume sleeper
  assert_equal "$(ask sleeper peek 4096), $(ask sleeper peek 8192), $(ask sleeper get)" 'remembered, since then, written'
  assert_equal "$(nbdcopy "$(on_host aenv-ublkd add --upper "$PWD/upper" --transport nbd)" - | head -c 7)" flushed

  stop_state "$AENV_STATE_DIR" nsenter --target "$HOST" --mount
  rm -rf "$AENV_STATE_DIR"
  { aenv-pull dir:repository:image --eager && aenv-pull dir:repository:snapshot --name snapshot; } | diff - ids
  restores_snapshot
  cd ..
}

@test "what this version stores opens again" {
  needs nbdcopy e2fsck
  write_everything "${FIXTURE:-$PWD/new.tar.gz}"
  open_everything "${FIXTURE:-$PWD/new.tar.gz}"
}

@test "what every release stored opens whole" {
  needs nbdcopy e2fsck
  local archive
  for archive in "$ROOT"/tests/fixtures/*.tar.gz; do open_everything "$archive"; done
}

@test "a state directory of a newer format is refused untouched, by every command that opens one" {
  local words before
  tar --extract --file "$ROOT/tests/fixtures/0.1.0.tar.gz"
  echo 2 >state/format
  rmdir state/tmp
  before=$(find state -printf '%p %s %T@ %C@\n')
  while read -ra words; do
    fails 1 "has format 2" "${words[@]}" --state-dir state
  done <<COMMANDS
aenv-store gc --older-than 0
aenv-store fsck --repair
aenv-store rm image
aenv-pull dir:repository:image
aenv-push image dir:repository:again
aenv-vm resume sleeper
aenv-vm rm --all
aenv-snap squash snapshot
aenv-fork snapshot
aenv-volume rm volume
aenv-ublkd add image
aenv-cache clear
aenv-lsmt verify image
aenv-api --print-key
COMMANDS
  assert_equal "$(find state -printf '%p %s %T@ %C@\n')" "$before"
}
