#!/usr/bin/env bats
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

@test "start prints an ID, and the VM is listed until it is removed" {
  succeeds aenv-vm start box --name web
  local vm=$output
  [[ $vm =~ ^[0-9a-f]{16}$ ]]
  succeeds aenv-vm ls --json
  assert_json 'length == 1 and (.[0] | .id == $vm and .name == "web" and .state == "running")' --arg vm "$vm"
  assert_equal "$(guest "${vm:0:6}" hostname)" web
  fails 1 "already named 'web'" aenv-vm start box --name web
  local vmm
  vmm=$(field web .vmm_pid)
  succeeds aenv-vm rm --dry-run web
  assert_equal "$output" "$vm"
  succeeds aenv-vm rm web
  process_gone "$vmm"
  no_vms
  assert_equal "$(aenv-ublkd ls --json | jq 'map(select(.writable)) | length')" 0
  succeeds aenv-vm start box --name web
}

@test "an image boots once for each machine shape, also when started twice at once" {
  boots() { compgen -G "$AENV_STATE_DIR/cache/derived/*/boot-*.json" | wc -l; }
  cpus_in() { aenv run box "$@" -- nproc; }
  assert_equal "$(boots)" 1
  assert_equal "$(cpus_in)" 1
  assert_equal "$(boots)" 1
  cpus_in --cpus 2 >one &
  cpus_in --cpus 2 >other
  wait $!
  assert_equal "$(cat one other | xargs)" "2 2"
  assert_equal "$(boots)" 2
  succeeds aenv-store rm box
  prints_nothing ls "$AENV_STATE_DIR/layers"
}

@test "a cached boot that is damaged is made again" {
  echo '{"cut' >"$(compgen -G "$AENV_STATE_DIR/cache/derived/*/boot-*.json")"
  succeeds aenv run box -- echo fine
}

@test "a shape that conflicts with a snapshot is refused, and --cold boots its disk" {
  aenv-vm start box --name a
  guest a 'echo disk >/kept; echo memory >/dev/shm/kept'
  aenv-snap create a --name ready
  fails 2 "add --cold" aenv-vm start ready --memory 512M
  fails 2 "add --cold" aenv-fork a --cpus 3
  AENV_MEMORY=2G succeeds aenv-vm start ready --name same --cpus 1
  assert_equal "$(guest same 'cat /dev/shm/kept')" memory
  succeeds aenv-vm start ready --name bigger --memory 512M --cold
  assert_equal "$(guest bigger 'cat /kept; ls /dev/shm')" disk
  assert_equal "$(field bigger .memory_bytes)" $((512 << 20))
}

@test "a paused VM has no process, and resumes from a state directory that has moved" {
  aenv-vm start box --name a
  local job vmm supervisor
  job=$(aenv-vm exec -d a -- sh -c 'echo before; while [ ! -e /go ]; do sleep 0.1; done; echo after')
  guest a 'echo memory >/dev/shm/kept; echo disk >/kept'
  vmm=$(field a .vmm_pid) supervisor=$(field a .supervisor_pid)
  succeeds aenv-vm pause a
  process_gone "$vmm"
  process_gone "$supervisor"
  state_is a paused
  succeeds aenv-vm pause a
  fails 125 "aenv-vm resume a" aenv-vm exec a -- true
  aenv-store rm box
  aenv-ublkd stop
  refute grep -rqF "$AENV_STATE_DIR" "$AENV_STATE_DIR"/vms/*/vm.json

  cp -r "$AENV_STATE_DIR" "$(other_state moved)"
  rm -rf "$AENV_STATE_DIR"
  AENV_STATE_DIR=$(other_state moved)
  sleep 2
  succeeds aenv-vm resume a
  succeeds aenv-vm resume a
  local before=$EPOCHSECONDS
  (($(guest a 'date +%s') >= before - 1))
  assert_equal "$(guest a 'cat /dev/shm/kept /kept; touch /go' | xargs)" "memory disk"
  assert_equal "$(aenv-vm logs a "$job" --follow | xargs)" "before after"
}

@test "pausing again and again does not grow a VM" {
  aenv-vm start box --name a
  local cycle
  for ((cycle = 1; cycle <= ${PAUSE_CYCLES:-12}; cycle++)); do
    guest a "echo $cycle >>/count; dd if=/dev/zero bs=64k count=16 status=none | tr '\0' x 1<>/blob; sync"
    aenv-vm pause a
    (($(field a '[.memory_layers, .disks[0].layers | length] | max') <= 8))
    (($(du -sm "$(field a .folder)" | cut -f1) < 60))
    aenv-vm resume a
  done
  assert_equal "$(guest a 'cat /count')" "$(seq $((cycle - 1)))"
}

@test "a resume that fails leaves the VM paused" {
  needs_qemu
  aenv-vm start box --name a
  guest a 'echo memory >/dev/shm/kept'
  aenv-vm pause a
  AENV_QEMU=/nonexistent fails 1 "is not installed" aenv-vm resume a
  AENV_BOOT_TIMEOUT=1ms exits 1 'aenv-vm: ' aenv-vm resume a
  state_is a paused
  succeeds aenv-vm resume a
  assert_equal "$(guest a 'cat /dev/shm/kept')" memory
}

@test "a guest that panics is reported with its console, and can be removed" {
  aenv-vm start box --name a
  fails 125 "Kernel panic - not syncing: sysrq" guest a 'echo c >/proc/sysrq-trigger'
  state_is a failed
  fails 1 "has failed" aenv-snap create a
  fails 1 "has failed" aenv-fork a
  succeeds aenv-vm logs a
  assert_contains "$output" "Kernel panic"
  succeeds aenv-vm rm a
}

@test "a guest that does not boot is reported in time, and nothing is left" {
  AENV_BOOT_TIMEOUT=300ms fails 1 "did not boot within 0.3 s" aenv-vm start box --cold
  no_vms
  # The same image without its superblock.
  local layer record id
  aenv-lsmt cat box -o disk.raw
  dd if=/dev/zero of=disk.raw bs=4096 count=1 conv=notrunc status=none
  aenv-lsmt import disk.raw -o broken
  layer=$(sha256sum <broken | cut -c1-64)
  record=$(jq -cS --arg digest "sha256:$layer" --argjson size "$(stat -c %s broken)" \
    '.disk = [.disk[-1] + {digest: $digest, size_bytes: $size}]' \
    "$AENV_STATE_DIR/images/$(<"$AENV_STATE_DIR/names/box").json")
  id=$(jq -cj 'del(.origin)' <<<"$record" | sha256sum | cut -c1-64)
  mv broken "$AENV_STATE_DIR/layers/$layer"
  echo "$record" >"$AENV_STATE_DIR/images/$id.json"
  fails 1 "mounting the ext4 filesystem" aenv-vm start "$id" --cold
  no_vms
}

# start_with_a_stall SECONDS: starts the VM "a", and stops its QEMU while the kernel measures its timer, for which
# that sets the longest count that there is. Fails if the moment was missed.
# shellcheck disable=SC2317
start_with_a_stall() {
  local starter vmm monitor reply=''
  aenv-vm rm -f a
  aenv-vm start box --cold --accel tcg --name a &
  starter=$!
  find_vmm() { compgen -G "$AENV_STATE_DIR/vms/*/live/vmm/qmp.sock" && vmm=$(pgrep --parent "$(marked_processes | paste -sd,)" ^qemu); }
  wait_for 20 find_vmm
  coproc QMP { cd "$AENV_STATE_DIR"/vms/*/live/vmm && exec socat - UNIX-CONNECT:qmp.sock 3>&-; }
  monitor=$!
  echo '{"execute": "qmp_capabilities"}' >&"${QMP[1]}"
  until [[ $reply == *'initial_count = '[1-9]* ]]; do
    sleep 0.005
    echo '{"execute": "human-monitor-command", "arguments": {"command-line": "info lapic"}}' >&"${QMP[1]}"
    reply=
    until [[ $reply == '{"return": "'* ]]; do read -r reply <&"${QMP[0]}" || return; done
  done
  kill -STOP "$vmm"
  sleep "$1"
  kill -CONT "$vmm"
  kill "$monitor"
  wait "$monitor" "$starter" && [[ $reply == *'initial_count = 268435455 '* ]]
}

@test "an emulated guest that is held up while it measures its timer still gets a true one" {
  needs_qemu
  needs socat pgrep
  local seconds scale
  # The first makes a tick as long as that of a kernel for 100 Hz.
  for seconds in 0.2 1; do
    wait_for 60 start_with_a_stall $seconds
    # Counts in a nanosecond, times 2^32. There is truly a sixteenth of one.
    scale=$(guest a 'sed -n "s/^ mult: *//p" /proc/timer_list')
    ((scale > 2 ** 28 * 2 / 3 && scale < 2 ** 28 * 4 / 3)) || complain "after $seconds s the timer's scale is $scale"
  done
}

@test "a killed VMM fails its VM, and a killed supervisor takes the VMM along" {
  aenv-fork -n 2 box --name a
  kill -KILL "$(field a-1 .vmm_pid)"
  wait_for 10 state_is a-1 failed
  assert_contains "$(field a-1 .failure)" "killed by signal 9"
  local vmm
  vmm=$(field a-2 .vmm_pid)
  kill -KILL "$(field a-2 .supervisor_pid)"
  wait_for 10 process_gone "$vmm"
  state_is a-2 lost
  fails 125 "is lost" aenv-vm exec a-2 -- true
  succeeds aenv-vm rm --all
  no_vms
}

@test "a VM whose record a power cut emptied is listed as lost, and can be removed" {
  mkdir "$AENV_STATE_DIR/vms/0123456789abcdef"
  touch "$AENV_STATE_DIR/vms/0123456789abcdef/vm.json"
  succeeds aenv-vm ls --json
  assert_json '.[0] | .id == "0123456789abcdef" and .state == "lost"'
  succeeds aenv-vm rm 0123
  no_vms
}

@test "unknown and ambiguous words, and bad options, are refused" {
  fails 3 "no image or snapshot 'nothing'" aenv-vm start nothing
  fails 3 "no VM 'nothing'" aenv-vm pause nothing
  fails 125 "no VM 'nothing'" aenv-vm exec nothing -- true
  fails 2 "--memory: '512' is 512 B" aenv-vm start box --memory 512
  fails 2 "--cpus" aenv-vm start box --cpus 0
  fails 2 "--accel" aenv-vm start box --accel fast
  fails 2 "cannot be a name" aenv-vm start box --name 'a b'
  fails 2 "nothing to remove" aenv-vm rm
  succeeds aenv-vm rm -f
  succeeds aenv-vm rm -f nothing
  local vm
  vm=$(aenv-vm start box --name box)
  fails 3 "no VM 'nothing'" aenv-vm rm "$vm" nothing
  fails 3 "takes four digits" aenv-vm rm "${vm::3}"
  fails 3 "no VM '${vm::3}'" aenv-vm ttl "${vm::3}" 1ms --on-ttl remove
  fails 3 "no VM '${vm::3}'" aenv-vm cp /etc/passwd "${vm::3}:/file"
  succeeds aenv-vm rm -f "${vm::3}"
  state_is "$vm" running
  fails 2 "ambiguous" aenv-fork box
  aenv-vm start box --name "${vm:0:6}"
  fails 2 "$vm" aenv-vm inspect "${vm:0:6}"
}

@test "a missing QEMU or kernel is named with its remedy" {
  needs_qemu
  fails 1 "install the package qemu-system-x86" env PATH="$BUILD/bin" aenv-vm start box
  mkdir -p bare/libexec/aenv
  cp -a "$BUILD/bin" bare
  cp -a "$BUILD"/libexec/aenv/aenv-* bare/libexec/aenv
  fails 3 "aenv-vm kernel import" bare/bin/aenv-vm start box
  no_vms
  succeeds aenv-vm kernel ls --json
  assert_json 'length == 1 and .[0].bundled and .[0].default'
}

@test "a start whose ID cannot be printed leaves no VM" {
  run bash -c 'aenv-vm start box >/dev/full'
  assert_equal "$status" 1
  no_vms
}

@test "the whole pipeline works for a user who is not root" {
  local image
  image=$(busybox_image)
  become_user
  cp -r "$image" image
  mkdir src
  echo 'echo made >/work/out' >src/setup.sh
  chmod -R a+rX image src
  succeeds as_user sh -ec '
    vm=$(aenv-vm start "$(aenv-pull oci:image)")
    aenv-vm cp ./src "$vm":/work
    aenv-vm exec "$vm" -- sh /work/setup.sh
    aenv-snap create "$vm" --name ready >/dev/null
    clones="$(aenv-fork -n 2 ready) $(aenv-fork "$vm")"
    aenv-vm pause "$vm"
    aenv-vm resume "$vm"
    echo $clones "$vm" | xargs -n1 | xargs -P4 -I{} aenv-vm exec {} -- cat /work/out
    aenv-vm rm "$vm" $clones'
  assert_equal "${lines[*]}" "made made made made"
}

@test "a record that has lost its ID costs no other VM" {
  local vm record
  aenv-vm start box --name other
  vm=$(aenv-vm start box)
  aenv-vm pause "$vm" other
  record=$AENV_STATE_DIR/vms/$vm/vm.json
  jq '.id = "?"' "$record" >damaged.json
  cp damaged.json "$record"
  state_is "$vm" lost
  aenv-vm rm "$vm"
  aenv-vm resume other
}

@test "fsck finds that a paused VM lacks a layer" {
  local vm
  vm=$(aenv-vm start box)
  aenv-vm pause "$vm"
  aenv-store rm box
  rm "$AENV_STATE_DIR/layers/$(jq -r '.checkpoint.disks[0].layers[0].digest[7:]' "$AENV_STATE_DIR/vms/$vm/vm.json")"
  run -4 aenv-store fsck
  assert_contains "$output" "vm ${vm:0:12}"
}

@test "a restored guest can reset its devices, as it does to reboot" {
  aenv-vm start box --name a
  aenv-vm exec a -d -- reboot -f || true
  wait_for 60 state_is a failed
  assert_contains "$(field a .failure)" "the guest stopped"
}
