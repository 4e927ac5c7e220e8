#!/usr/bin/env bats
# What a guest needs of QEMU and of its host, and what happens when those change.
# shellcheck disable=SC2016
load ../lib/helpers
load ../lib/vm

# wrap_qemu SCRIPT: from here on, QEMU is started by a script that first runs this.
wrap_qemu() {
  needs_qemu
  mkdir -p bin
  printf '#!/bin/sh\n%s\nexec %s "$@"\n' "$1" "$(command -v qemu-system-x86_64)" >bin/wrapper
  chmod a+rx . bin bin/wrapper
  export AENV_QEMU=$PWD/bin/wrapper
}

# edit_json FILE FILTER
edit_json() {
  jq "$2" "$1" >edited && mv -f edited "$1"
}

cached_boot() {
  echo "$AENV_STATE_DIR"/cache/derived/*/boot-*.json
}

@test "a snapshot and a paused VM of QEMU 7.2 restore on 10 and 11, with the processor that they had" {
  local major before look='cat /dev/shm/held /file; grep -m 1 ^flags /proc/cpuinfo'
  use_qemu 7
  aenv-vm start box --name a --cpus 2
  guest a 'echo in memory >/dev/shm/held; echo on disk >/file'
  before=$(guest a "$look")
  aenv-snap create a --name old
  aenv-vm pause a
  for major in 10 11; do
    use_qemu "$major"
    assert_equal "$(aenv run old -- sh -c "head -c 20000000 /dev/urandom >/big; sync; $look")" "$before"
    # A new guest gets that processor too.
    assert_equal "$(aenv run box --cpus 2 -- grep -m 1 ^flags /proc/cpuinfo)" "${before##*$'\n'}"
    aenv-vm resume a
    assert_equal "$(guest a "$look")" "$before"
    aenv-vm pause a
  done
  # What was saved last is QEMU 11's.
  use_qemu 10
  fails 1 'it needs QEMU 11.' aenv-vm resume a
  state_is a paused
}

@test "what the first release stored opens on QEMU 7.2, 10 and 11" {
  needs_shared released/check
  local major
  for major in 7 10 11; do
    use_qemu "$major"
    bash "$SHARED/released/check"
  done
}

@test "clones of a snapshot with the first release's agent have boot IDs of their own" {
  needs_qemu
  needs_shared released/9e763e8.tar.zst
  tar -xf "$SHARED/released/9e763e8.tar.zst"
  AENV_STATE_DIR=$(other_state released)
  mv state "$AENV_STATE_DIR"
  aenv-vm start snapshot --name a
  guest a 'cat /proc/sys/kernel/random/boot_id' >ids
  guest "$(aenv-fork a)" 'cat /proc/sys/kernel/random/boot_id' >>ids
  assert_equal "$(sort -u ids | grep -c '^[0-9a-f-]\{36\}$')" 2
}

@test "QEMU's own default for the firmware makes no difference" {
  [[ -e /usr/share/seabios/bios-microvm.bin ]] || skip "SeaBIOS is not installed"
  wrap_qemu 'set -- -bios /usr/share/seabios/bios-microvm.bin "$@"'
  # SeaBIOS would have its tables at the top of memory, under the initramfs.
  succeeds aenv run box -- sh -c 'dmesg | grep "ACPI: DSDT"'
  assert_contains "$output" 'DSDT 0x00000000000E'
}

@test "QEMU's remarks on every guest stay out of its console" {
  use_qemu 10
  aenv-vm start box --name a
  guest a 'head -c 50000000 /dev/zero >/dev/shm/big; rm /dev/shm/big; sleep 4; echo last >/dev/console'
  has_last() { [[ $(aenv-vm logs a) == *last ]]; }
  wait_for 10 has_last
  assert_equal "$(aenv-vm logs a)" last
}

@test "a guest's kernel does not count on the content of the pages that it frees" {
  assert_contains "$(aenv run box -- cat /proc/cmdline)" ' init_on_free=0 page_poison=0 '
}

@test "an emulated guest's counter runs at the rate in its record, whatever the host's" {
  needs_qemu
  aenv-vm start box --name a --accel tcg
  aenv-vm pause a
  # The guest believes in this host's rate, so its clock now runs three times too fast.
  edit_json "$AENV_STATE_DIR"/vms/*/vm.json '.checkpoint.machine.cpu_features[0] |= "tsc-mhz=\(.[8:] | tonumber * 3)"'
  aenv-vm resume a
  local first last times=()
  centiseconds() { tr -d . </proc/uptime | cut -d' ' -f1; }
  times+=("$(centiseconds)") first=$(guest a 'tr -d . </proc/uptime | cut -d" " -f1') times+=("$(centiseconds)")
  sleep 2
  times+=("$(centiseconds)") last=$(guest a 'tr -d . </proc/uptime | cut -d" " -f1') times+=("$(centiseconds)")
  echo "the guest counted $((last - first)) between the host's ${times[*]}"
  ((last - first >= 29 * (times[2] - times[1]) / 10 && last - first <= 31 * (times[3] - times[0]) / 10))
}

@test "a snapshot records what it needs, and is refused on another architecture" {
  local record id
  record=$AENV_STATE_DIR/snapshots/$(aenv-snap create "$(aenv-vm start box)").json
  output=$(jq .guest.machine "$record")
  assert_json '.architecture == "x86_64" and if .accel == "tcg" then .host_kernel == null else .host_kernel == $release end' \
    --arg release "$(uname -r)"
  edit_json "$record" '.guest.machine.architecture = "aarch64"'
  id=$(jq -cjS 'del(.origin)' "$record" | sha256sum | cut -c1-64)
  mv "$record" "${record%/*}/$id.json"
  fails 1 'it needs the architecture aarch64, and this is x86_64; add --cold' aenv-vm start "$id"
}

@test "a cached boot that does not restore is made again, on the same platform" {
  local damage platform
  platform=$(field "$(aenv-vm start box)" '.vmm + .accel')
  for damage in '.guest.device_state_bytes = 100' '.guest.device_state_bytes = 1000000000' '.guest.memory[0] = .guest.device_state'; do
    edit_json "$(cached_boot)" "$damage"
    cp "$(cached_boot)" damaged
    succeeds aenv-vm start box --name a
    assert_equal "$(field a '.vmm + .accel')" "$platform"
    refute cmp -s damaged "$(cached_boot)"
    aenv-vm rm a
  done
}

@test "doctor fails where a guest does not boot, or boots and does not restore, and leaves nothing behind" {
  local fault before
  before=$(aenv-store ls -q && ls "$AENV_STATE_DIR/layers")
  for fault in -kernel -incoming; do
    wrap_qemu "case \"\$*\" in *$fault*) echo 'no $fault here' >&2; exit 1; esac"
    fails 1 'cannot start VMs yet: see guest' aenv doctor --json
    assert_json '.[] | select(.part == "guest") | .grade == "MISSING" and (.advice | contains($fault) and contains("`"))' --arg fault "no $fault here"
  done
  assert_equal "$(aenv-store ls -q && ls "$AENV_STATE_DIR/layers")" "$before"
  prints_nothing ls -A "$AENV_STATE_DIR/tmp"
  no_vms
}

@test "doctor runs no hook" {
  mkdir hooks
  printf '#!/bin/sh\nexit 1\n' | install /dev/stdin hooks/start
  AENV_HOOKS=$PWD/hooks succeeds aenv doctor
  assert_contains "$output" 'booted, snapshotted and restored'
}
