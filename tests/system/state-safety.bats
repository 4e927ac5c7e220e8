#!/usr/bin/env bats
# shellcheck disable=SC2016
# Copies of a state directory, damage to what VMs are made of, and which place a command means.
load ../lib/helpers
load ../lib/vm

# largest_layer VM: of its own, which is its memory.
largest_layer() {
  find "$AENV_STATE_DIR/vms/$1/layers" -type f -printf '%s %p\n' | sort -n | tail -n 1 | cut -d' ' -f2-
}

# change FILE: a few bytes in its middle, in place.
change() {
  chmod u+w "$1"
  printf 'not what was written' | dd of="$1" bs=1 seek=$(($(stat -c %s "$1") / 2)) conv=notrunc status=none
}

@test "no command on a copy of the state directory reaches the original's VMs, and a moved one still does" {
  local vm option copy supervisor
  mkdir hooks
  printf '#!/bin/sh\necho "$AENV_STATE_DIR" >>%q\n' "$PWD/stopped" | install /dev/stdin hooks/stop
  vm=$(AENV_HOOKS=$PWD/hooks aenv-vm start box --name a)
  supervisor=$(field a .supervisor_pid)
  guest a 'echo before >/file; sync'
  for option in -a -al unclaimed; do
    copy=$(other_state "$option")
    cp "${option/unclaimed/-al}" "$AENV_STATE_DIR" "$copy"
    # The original's daemon then finds a second name on each of its files.
    [[ $option != -al ]] || aenv-ublkd restart
    # As if an older aenv had started it.
    if [[ $option == unclaimed ]]; then rm "$copy/vms/$vm/lock" && touch "$copy/vms/$vm/lock"; fi
    succeeds aenv-vm ls --json --state-dir "$copy"
    assert_json '.[0].state == "lost"'
    fails 125 "state directory was copied" aenv-vm exec --state-dir "$copy" a -- true
    succeeds aenv-vm recover --state-dir "$copy" a --name rescued
    assert_equal "$(aenv-lsmt get --state-dir "$copy" rescued --path /file)" before
    succeeds aenv-vm rm --all --state-dir "$copy"
    succeeds aenv-store gc --older-than 0 --state-dir "$copy"
    succeeds aenv-store fsck --quick --repair --state-dir "$copy"
    succeeds aenv-ublkd stop --force --state-dir "$copy"
    guest a 'echo more >>/other; sync'
  done
  [[ ! -e stopped ]]
  aenv-snap create a --name later
  assert_equal "$(aenv-lsmt get later --path /other | xargs)" "more more more"
  assert_equal "$(aenv-lsmt get later --path /file)" before

  mv "$AENV_STATE_DIR" "$(other_state moved)"
  succeeds aenv-vm rm a --state-dir "$(other_state moved)"
  process_gone "$supervisor"
  assert_equal "$(<stopped)" "$(other_state moved)"
}

@test "a paused VM with a missing, short or changed layer fails fsck and is not used, until the layer is back" {
  local vm layer damage
  vm=$(aenv-vm start box --name a)
  guest a 'head -c 4m /dev/urandom >/dev/shm/held; md5sum /dev/shm/held >/sums; sync'
  aenv-vm pause a
  layer=$(largest_layer "$vm")
  cp -p "$layer" sound
  for damage in 'change "$layer"; touch -r sound "$layer"' 'change "$layer"' 'truncate -s 1M "$layer"' 'rm "$layer"'; do
    eval "$damage"
    fails 4 "layer ${layer##*/}" aenv-vm resume a
    fails 4 "1 problem" aenv-store fsck
    assert_contains "$output" "affects vm ${vm::12}"
    fails 4 "layer ${layer##*/}" aenv-snap create a
    fails 4 "layer ${layer##*/}" aenv-fork a
    assert_equal "$(aenv-vm ls --json | jq -r '.[].state')" paused
    [[ -e $layer ]] || assert_contains "$(aenv-lsmt get "$(aenv-vm recover a)" --path /sums)" /dev/shm/held
    cp sound "$layer"
  done

  cp "$AENV_STATE_DIR/vms/$vm/vm.json" record
  : >"$AENV_STATE_DIR/vms/$vm/vm.json"
  fails 4 "1 problem" aenv-store fsck --quick
  fails 4 vm.json aenv-vm resume a
  # The start of a process's memory is never mapped, so this gives an I/O error.
  ln -sf /proc/self/mem "$AENV_STATE_DIR/vms/$vm/vm.json"
  assert_equal "$(aenv-vm ls -q)" "$vm"
  run -0 aenv-store gc --older-than 0
  mv record "$AENV_STATE_DIR/vms/$vm/vm.json"
  succeeds aenv-vm resume a
  guest a 'md5sum -c /sums'
}

@test "a snapshot with a changed layer does not start, even from a pool, and a changed flat memory is made again" {
  local flat
  export AENV_MEMORY_EXPORT=file
  aenv-vm start box --name a
  aenv-snap create a --name saved
  aenv-vm rm a
  aenv-vm pool saved --size 1
  flat=$(find "$AENV_STATE_DIR/cache/derived/$(<"$AENV_STATE_DIR/names/saved")" -name 'memory-*' ! -name '*.*')
  rm "$flat"
  truncate -s 256M "$flat"
  succeeds aenv run saved --disk-iops 1000 -- true
  change "$AENV_STATE_DIR/layers/$(aenv-store inspect saved | jq -r '.guest.memory[-1].digest[7:]')"
  fails 4 "does not match its digest" aenv-vm start saved
  aenv-vm pool saved --size 0
  fails 4 "does not match its digest" aenv-lsmt cat saved --memory -o memory.raw
  fails 4 "does not match its digest" aenv-ublkd add saved --memory
}

@test "a volume whose record is damaged stops neither ls nor gc, and can be removed" {
  aenv-volume create sound --size 16M
  aenv-volume create torn --size 16M
  echo '{' >"$AENV_STATE_DIR/volumes/torn/volume.json"
  run -0 --separate-stderr aenv-volume ls -q
  assert_equal "$output" sound
  assert_contains "$stderr" torn/volume.json
  run -0 --separate-stderr aenv-store gc
  assert_contains "$stderr" "torn/volume.json is damaged"
  fails 4 "1 problem" aenv-store fsck --quick
  succeeds aenv-volume rm torn
  succeeds aenv-store gc
}

@test "a changed kernel is not booted" {
  local id
  id=$(aenv-vm kernel import "$BUILD/libexec/aenv/kernel")
  change "$AENV_STATE_DIR/kernels/$id/vmlinux"
  fails 4 "import it again" aenv-vm start box --cold
  no_vms
}

@test "a VM's record and name are synced before its ID is printed" {
  local vm path
  mkdir faults
  echo "0 none" >faults/plan
  : >faults/steps
  # The injector lists each sync, and the ID lands in the same file.
  FAULTS=$PWD/faults LD_PRELOAD=$BUILD/tests/tools/faults.so aenv-vm start box --name a >>faults/steps
  vm=$(field a .id)
  for path in "$vm/vm.json" "$vm" .names/a .names vms; do
    sed "/^$vm/q" faults/steps | grep -Eq "^aenv-vm +fsync .*/$path *$" || complain "$path was not synced in time"
  done
}

@test "a start looks at no other VM" {
  local other=$AENV_STATE_DIR/vms/0123456789abcdef
  # Opening one of these would never return.
  mkdir "$other"
  mkfifo "$other"/{vm.json,tie,lock}
  run timeout 120 aenv-vm start box --name a
  rm -r "$other"
  assert_equal "$status" 0
}

@test "the name of a VM that is gone does not match an ID" {
  local vm
  vm=$(aenv-vm start box)
  aenv-vm rm "$(aenv-vm start box --name "${vm::4}")"
  succeeds aenv-vm rm -f "${vm::4}"
  fails 3 "no VM, image or snapshot" aenv-fork "${vm::4}"
  assert_equal "$(field "${vm::5}" .id)" "$vm"
}

@test "a state directory that the caller names beats a saved login, and with AENV_URL no VMs are removed in bulk" {
  needs_private_network
  aenv auth http://127.0.0.1:8400 --no-check <<<key
  fails 2 '`aenv auth` has chosen one' in_network env -u AENV_STATE_DIR aenv-store df
  succeeds in_network aenv-vm rm --all
  run -0 --separate-stderr aenv auth --no-check
  assert_contains "$stderr" "AENV_STATE_DIR keeps the commands on this host"
  fails 2 "AENV_URL has chosen one" in_network env AENV_URL=http://127.0.0.1:8400 aenv-store df
  fails 2 "unset one of them" in_network env AENV_URL=http://127.0.0.1:8400 aenv-vm rm --all
}
