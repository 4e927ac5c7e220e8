#!/usr/bin/env bats
# Driving Firecracker, against a stand-in.
# shellcheck disable=SC2016

load ../lib/helpers
load ../lib/fake-firecracker

pull_box() { aenv-pull "oci:$(busybox_image)" --name box >/dev/null; }

setup_file() { seed_state pull_box; }

doctor() { on_host aenv doctor --json | jq -r --arg part "$1" '.[] | select(.part == $part) | .choice + " / " + .advice'; }

# requests VM PATH: the bodies that were sent there.
requests() { aenv-vm logs "$1" | awk -v path="$2" '$2 == path { sub(/^[^{]*/, ""); print }'; }
snapshot_types() { requests "$1" /snapshot/create | jq -r .snapshot_type | xargs; }

nothing_is_left() {
  prints_nothing aenv-vm ls -q
  assert_equal "$(aenv-ublkd ls --json | jq 'map(select(.writable)) | length')" 0
}

@test "the stand-in answers as the real program did, and refuses what the specification does not allow" {
  needs curl
  background firecracker --api-sock api.sock
  wait_for 10 curl -s -o /dev/null --unix-socket api.sock http://localhost/
  send() { curl -s --unix-socket api.sock -X "$1" "http://localhost$2" ${3:+--data "$3"}; }
  local method path request response count=0
  while IFS=$'\t' read -r method path response request; do
    assert_equal "$(send "$method" "$path" "$request" | jq -cS .)" "$response"
    count=$((count + 1))
  done < <(jq -cS 'select(.vm == "err-preboot" and (.request | type) != "string")' "$FAKE"/*.jsonl |
    jq -r '[.method, .path, (.response | tojson), (.request // empty | tojson)] | join("\t")')
  ((count >= 5))
  assert_contains "$(send PUT /vsock '{"guest_cid": 3}')" 'uds_path is missing'
  assert_contains "$(send PUT /vsock '{"guest_cid": 2, "uds_path": "v"}')" 'guest_cid is too small'
  assert_contains "$(send PUT /vsock '{"guest_cid": "3", "uds_path": "v"}')" 'not of type integer'
  assert_contains "$(send PUT /vsock '{"guest_cid": 3, "uds_path": "v", "port": 1}')" 'port is unknown'
}

@test "Firecracker is chosen where there is KVM, and confined" {
  start box --name a
  assert_equal "$(field a '[.vmm, .accel, .runtime.disk_export, .runtime.memory_export] | join(" ")')" 'firecracker kvm fuse fuse'
  assert_equal "$(field a '.runtime | .vmm_files + " " + .vmm_seccomp')" 'own filter'
  assert_contains "$(doctor vmm)" 'firecracker 1.16.1'
}

@test "every supported release carries memory, zeros and the disk through three generations and a pause" {
  local version parent
  for version in 1.13.2 1.14.0 1.15.1 1.16.1; do
    use_version "$version"
    parent=$(start box)
    ask "$parent" poke 40960 doomed
    for generation in 1 2 3; do
      ask "$parent" poke $((generation * 4096)) "memory $generation"
      ask "$parent" put "disk $generation"
      child=$(fork "$(on_host aenv-snap create "$parent")")
      ask "$parent" poke 4096 overwritten
      ask "$child" poke 40960
      parent=$child
    done
    on_host aenv-vm pause "$child"
    on_host aenv-vm resume "$child"
    assert_equal "$(ask "$child" peek 4096), $(ask "$child" peek 8192), $(ask "$child" peek 12288)" 'memory 1, memory 2, memory 3'
    prints_nothing ask "$child" peek 40960
    assert_equal "$(ask "$child" get)" 'disk 3'
    assert_equal "$(snapshot_types "$child")" Diff
  done
}

@test "what the guest has deleted is in no later snapshot, fork or pause" {
  local name
  for name in snapped forked paused; do
    start box --name "$name"
    ask "$name" put 'a secret'
  done
  aenv-snap create snapped --name before
  for name in snapped forked paused; do ask "$name" delete; done
  aenv-snap create snapped --name after
  assert_equal "$(aenv-lsmt cat before --length 512 | tr -d '\0')" 'a secret'
  aenv-lsmt cat after --length 512 | cmp - <(head -c 512 /dev/zero)
  fork forked --name child
  prints_nothing ask child get
  grep -rqa 'a secret' "$AENV_STATE_DIR/vms/$(field paused .id)"
  aenv-vm pause paused
  refute grep -rqa 'a secret' "$AENV_STATE_DIR/vms/$(field paused .id)"
}

@test "a running command outlasts snapshots, one that fails, and a pause with no snapshot" {
  start box --name a
  ask a hold >held &
  holder=$!
  wait_for 10 grep -q holding held
  aenv-snap create a
  fault fail /snapshot/create
  fails 1 'Firecracker: as the test asked' aenv-snap create a
  fault fail Paused
  fails 1 'Firecracker: as the test asked' aenv-snap create a
  ask a release
  wait "$holder" || status=$?
  assert_equal "$status" 7
}

@test "after a failed snapshot the next is whole and holds only what differs, and then diffs go on" {
  start box --name a
  ask a poke 4096 old
  one_page=$(aenv-snap create a --json | jq .memory_bytes)
  ask a poke 8192 new
  fault fail /snapshot/create
  fails 1 'as the test asked' aenv-snap create a
  fault none
  succeeds aenv-snap create a --name whole --json
  assert_json '.memory_bytes == $one_page' --argjson one_page "$one_page"
  assert_equal "$(field a .runtime.changed_pages_by)" comparison
  aenv-snap create a
  assert_equal "$(snapshot_types a)" 'Diff Diff Full Diff'
  fork whole --name b
  assert_equal "$(ask b peek 4096) $(ask b peek 8192)" 'old new'
}

@test "pages that went into a snapshot which was then given up are in the next" {
  start box --name a
  ask a poke 4096 first
  fault fail Paused
  fails 1 'as the test asked' aenv-snap create a
  fault none
  ask a poke 8192 second
  fork a --name b
  assert_equal "$(snapshot_types a)" 'Diff Diff'
  assert_equal "$(ask b peek 4096) $(ask b peek 8192)" 'first second'
}

@test "memory above 3 GiB is never diffed by a release that would misplace it" {
  local high=$(((3 << 30) + 4096)) version type
  while read -r version type; do
    use_version "$version"
    vm=$(start box --cold --memory 4G)
    ask "$vm" poke "$high" high
    clone=$(fork "$vm")
    assert_equal "$(ask "$clone" peek "$high") $(snapshot_types "$vm")" "high $type"
    prints_nothing ask "$clone" peek 4096
  done <<<$'1.14.0 Full\n1.15.0 Diff'
}

@test "a boot has spare drive slots and a balloon, and limits are set at each start" {
  start box --cold --name a --disk-iops 100 --disk-rate 2M
  assert_equal "$(requests a /drives/disk7 | jq -r .cache_type)" Writeback
  assert_equal "$(requests a /balloon | jq .free_page_reporting)" true
  limits() { requests "$1" /drives/disk0 | jq -r '.rate_limiter // empty | "\(.ops.size) \(.bandwidth.size) \(.ops.refill_time)"'; }
  assert_equal "$(limits a)" '100 2097152 1000'
  fork "$(aenv-snap create a)" --name b --drive box:/mnt
  assert_equal "$(limits b)" '0 0 1000'
  # The kernel's modules are in the slot after the root's.
  assert_equal "$(requests b /drives/disk2 | jq -r '.path_on_host // empty')" disk2
}

@test "the network card is left out where no TAP can be made, and a snapshot that has one says so" {
  [[ -e /dev/net/tun ]] || skip "this host has no /dev/net/tun"
  has_card() { jq '.checkpoint.machine.devices | any(. == "net")' "$AENV_STATE_DIR/vms/$1/vm.json"; }
  with=$(start box --cold)
  assert_equal "$(has_card "$with")" true
  # Without these, root can be neither another user nor itself in a user namespace.
  restricted=(on_host setpriv --bounding-set '-mknod,-setfcap')
  without=$("${restricted[@]}" aenv-vm start box --cold)
  assert_equal "$(has_card "$without")" false
  ask "$without" poke 4096 kept
  assert_equal "$(ask "$("${restricted[@]}" aenv-fork "$without")" peek 4096)" kept
  fails 1 'has a network card' "${restricted[@]}" aenv-fork "$with"
}

@test "packets from Firecracker's own TAP are filtered and passed on, in a clone too" {
  [[ -e /dev/net/tun ]] || skip "this host has no /dev/net/tun"
  needs nft socat
  needs_private_network
  in_network sh -c 'ip address add 203.0.113.7 dev lo; ip address add 203.0.113.8 dev lo'
  background socat -u UDP-RECV:9000 CREATE:received
  wait_for 10 in_network grep -q :2328 /proc/net/udp
  online=(in_network nsenter --target "$HOST" --mount)
  parent=$("${online[@]}" aenv-vm start box --cold --net nat --allow 203.0.113.7)
  clone=$("${online[@]}" aenv-fork "$parent")
  was_denied() { aenv-net denials "$1" | grep -q 203.0.113.8; }
  for vm in "$parent" "$clone"; do
    ask "$vm" udp 203.0.113.8 forbidden
    ask "$vm" udp 203.0.113.7 "$vm"
    wait_for 10 grep -q "$vm" received
    wait_for 10 was_denied "$vm"
  done
  assert_equal "$(<received)" "$parent$clone"
  succeeds "${online[@]}" aenv-vm rm --all
  prints_nothing in_network nft list ruleset
}

@test "a Firecracker that dies in the middle of a call gives one error and leaves nothing" {
  export AENV_VMM=firecracker
  fault die /vsock
  fails 1 'the guest failed to boot' start box
  nothing_is_left
  fault none
  start box --name a
  fault die /snapshot/create
  fails 1 'its VMM exited with status 1' aenv-snap create a
  aenv-vm rm a
  fault die /snapshot/load
  fails 1 'the guest failed to wake' start box
  fault fail /snapshot/load
  fails 1 'Firecracker: as the test asked' start box
  fault mute
  AENV_BOOT_TIMEOUT=1 fails 1 'did not boot within 1 s' start box --cold
  nothing_is_left
}

@test "a boot that fails on KVM fails with its cause, and the next is on KVM again" {
  fault fail InstanceStart
  fails 1 'Firecracker: as the test asked' start box --cold
  # shellcheck disable=SC2154
  assert_contains "$stderr" 'export AENV_VMM=qemu'
  # QEMU cannot use this KVM, which only seems to be there.
  fails 1 'export AENV_ACCEL=tcg' start box --cold --vmm qemu
  nothing_is_left
  fault none
  start box --cold --name a
  assert_equal "$(field a '.vmm + " " + .accel')" 'firecracker kvm'
}

@test "a missing or unsupported Firecracker is passed over, or named with the remedy if it was asked for" {
  for version in 1.12.1 1.17.0; do
    use_version "$version"
    fails 1 "Firecracker $version is not supported, only 1.13 to 1.16; put" start box --vmm firecracker
    [[ $(doctor vmm) == *"/qemu-system-x86_64 / "*"Firecracker $version is not supported"* ]]
  done
  use_version 1.16.1
  fails 2 'cannot emulate' start box --vmm firecracker --accel tcg
  fails 2 'at most 32 CPUs' start box --vmm firecracker --cpus 33
  AENV_FIRECRACKER=/nowhere fails 1 'is not installed; correct AENV_FIRECRACKER' start box --vmm firecracker
  on_host rm /dev/fuse
  fails 1 'needs ublk or FUSE' start box --vmm firecracker
  echo 'flags : sse2' >cpuinfo
  fails 1 'Firecracker needs KVM, and the processor' start box --vmm firecracker
  rm fake/bin/firecracker
  command -v firecracker || assert_contains "$(doctor vmm)" 'firecracker/releases in PATH'
}

@test "a snapshot from another release, VMM or processor is refused with the way out" {
  aenv-snap create "$(start box)" --name saved
  use_version 1.16.0
  succeeds start saved
  use_version 1.15.0
  fails 1 'it needs Firecracker 1.16, and this is 1.15.0; add --cold' start saved
  succeeds start saved --cold
  use_version 1.16.1
  fails 2 'has the VMM firecracker, not qemu; add --cold' start saved --vmm qemu
  printf 'vendor_id : TestVendor\nmodel : 7\nflags : svm sse2 avx\n' >cpuinfo
  fails 1 'it needs the processor model' start saved
  printf 'vendor_id : TestVendor\nflags : svm sse2\n' >cpuinfo
  fails 1 'it needs a processor with avx' start saved
}

@test "a PVM host emulates and says why, until it is given a VMM and a kernel, and its snapshots need PVM" {
  mkdir modules/kvm_pvm
  assert_contains "$(doctor accelerator)" 'tcg'
  assert_contains "$(doctor accelerator)" 'name them in the settings pvm-firecracker and pvm-kernel'
  fails 1 'PVM is not usable' start box --accel pvm

  use_version 1.17.0-next.1
  export AENV_PVM_FIRECRACKER=firecracker AENV_PVM_KERNEL=nothing
  fails 3 nothing start box
  AENV_PVM_KERNEL=$(aenv-vm kernel ls -q)
  start box --name a
  assert_equal "$(field a '.vmm + " " + .accel')" 'firecracker pvm'
  ask a poke 4096 kept
  aenv-snap create a --name saved
  assert_equal "$(snapshot_types a) $(ask "$(fork saved)" peek 4096)" 'Full kept'
  rmdir modules/kvm_pvm
  fails 1 'it needs PVM, and the module kvm_pvm is not loaded; add --cold' start saved
}
