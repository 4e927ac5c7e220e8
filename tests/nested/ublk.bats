#!/usr/bin/env bats

load ../lib/helpers
load ../lib/aenv-ublkd

setup_file() {
  cd "$BATS_FILE_TMPDIR" || return
  make_stack
}

setup() {
  common_setup
  [[ -w /dev/ublk-control ]] || skip "this host has no ublk; use scripts/nested"
  cp "$BATS_FILE_TMPDIR"/{base.lsmt,top.lsmt,disk.raw} .
  devices_before=$(devices)
}

teardown() {
  local failed=0
  if mountpoint -q mnt; then umount mnt; fi
  common_teardown || failed=1
  wait_for 20 no_new_devices || failed=1
  return "$failed"
}

devices() {
  compgen -G '/dev/ublk[bc]*' || true
}

no_new_devices() {
  [[ $(devices) == "${devices_before-$(devices)}" ]]
}

# prepared COUNT: that many new character devices have no block device.
prepared() {
  local device count=0
  for device in /dev/ublkc*; do
    if [[ $devices_before != *"$device"* && ! -e ${device/ublkc/ublkb} ]]; then count=$((count + 1)); fi
  done
  ((count == $1))
}

# is_reading PID DEVICE: it waits in read(2), which is system call 0, on its stdin.
is_reading() {
  [[ /proc/$1/fd/0 -ef $2 && $(<"/proc/$1/syscall") == "0 0x0 "* ]]
}

@test "ublk is the default, and a device that is used again shows nothing of its last disk" {
  succeeds aenv-ublkd add base.lsmt top.lsmt
  device=$output
  assert_equal "$(blockdev --getro --getsize64 "$device")" $'1\n16777216'
  assert_contains "$(cat "/sys/block/${device#/dev/}/queue/scheduler")" "[none]"
  cmp "$device" disk.raw
  exits 1 'Operation not permitted' dd if=/dev/zero of="$device" count=1 oflag=direct status=none
  wait_for 20 prepared 2

  aenv-lsmt cat base.lsmt -o base.raw
  aenv-ublkd rm "$device"
  device=$(aenv-ublkd add base.lsmt)
  cmp "$device" base.raw
  dd if="$device" iflag=direct bs=1M status=none | cmp - base.raw
}

@test "discard, write-zeroes and FUA reach the layer, and a device grows" {
  device=$(aenv-ublkd add base.lsmt top.lsmt --rw)
  blkdiscard --force --offset 1M --length 1M "$device" 2>/dev/null
  blkdiscard --force --zeroout --offset 3146240 --length 4k "$device" 2>/dev/null
  fallocate --punch-hole --offset 1M --length 1M disk.raw
  fallocate --punch-hole --offset 3146240 --length 4k disk.raw
  aenv-ublkd resize "$device" 20M
  truncate -s 20M disk.raw
  for target in "$device" disk.raw; do
    dd if=top.lsmt of="$target" bs=64k seek=300 count=2 oflag=direct,dsync conv=notrunc status=none
  done
  has_more "$device" flushes 1
  aenv-lsmt cat base.lsmt top.lsmt "$(aenv-ublkd restack "$device")" | cmp - disk.raw
  cmp "$device" disk.raw
}

@test "fio verifies a device across restacks, kills and an upgrade" {
  survives_under_fio "$(aenv-ublkd add base.lsmt top.lsmt --rw)" --ioengine=io_uring --iodepth=8 --direct=1
}

@test "a mounted ext4 outlives both daemon and keeper" {
  device=$(aenv-ublkd add base.lsmt --rw)
  mke2fs -q -F -t ext4 "$device"
  mkdir mnt
  mount "$device" mnt
  cp top.lsmt mnt/first
  if linux_is_at_least 6.16; then
    aenv-ublkd resize "$device" 32M
    assert_equal "$(blockdev --getsize64 "$device")" 33554432
  else
    fails 1 "open or mounted" aenv-ublkd resize "$device" 32M
  fi
  kill_daemon_and_keeper
  background aenv-ublkd serve
  cp top.lsmt mnt/second
  umount mnt

  layer=$(aenv-ublkd restack "$device")
  e2fsck -fn "$device"
  for name in first second; do aenv-lsmt get base.lsmt "$layer" --path "/$name" | cmp - top.lsmt; done
}

@test "the devices of a dead daemon are removed, and their readers get an error" {
  device=$(aenv-ublkd add base.lsmt)
  wait_for 20 prepared 2
  kill_daemon_and_keeper
  dd if="$device" of=/dev/null iflag=direct count=1 2>reader.log 3>&- &
  reader=$!
  wait_for 30 is_reading "$reader" "$device"
  rm -r "$AENV_STATE_DIR"
  aenv-ublkd rm "$(aenv-ublkd add base.lsmt --transport nbd)"
  aenv-ublkd stop
  wait "$reader" || (($? == 1))
  grep "Input/output error" reader.log
  wait_for 20 no_new_devices
}

@test "large reads are not copied where the kernel allows, and an idle device keeps no memory" {
  device=$(aenv-ublkd add base.lsmt top.lsmt --rw)
  dd if="$device" iflag=direct bs=128k status=none | cmp - disk.raw
  if linux_is_at_least 6.16; then has_more "$device" zero_copy_reads 30; fi

  linux_is_at_least 6.5 || return 0
  daemon=$(daemon_field pid)
  held_kib() { awk '/^RssAnon/ { print $2 }' "/proc/$daemon/status"; }
  before=$(held_kib)
  dd if=disk.raw of="$device" oflag=direct bs=16M status=none
  gave_back() { (($(held_kib) < before + 1024)); }
  wait_for 20 gave_back
  dd if="$device" iflag=direct bs=1M status=none | cmp - disk.raw
}

@test "a partition table is read only on request, where the kernel allows" {
  # One partition of type 0x83, of 2048 sectors from sector 2048.
  { head -c 450 /dev/zero && printf '\x83\0\0\0\0\x08\0\0\0\x08\0\0' && head -c 48 /dev/zero && printf '\x55\xaa'; } |
    dd of=disk.raw conv=notrunc status=none
  aenv-lsmt import disk.raw -o table.lsmt
  device=$(aenv-ublkd add table.lsmt)
  cmp "$device" disk.raw
  if linux_is_at_least 7.0; then refute test -e "${device}p1"; fi
  blockdev --rereadpt "$device"
  assert_equal "$(blockdev --getsz "${device}p1")" 2048
}

@test "with no slot free, add says what to do and leaves nothing, and works once one is given back" {
  take_ublk_slots
  fails 1 "ublks_max" aenv-ublkd add base.lsmt --rw
  prints_nothing aenv-ublkd ls -q
  no_new_devices
  free_ublk_slots
  cmp "$(aenv-ublkd add base.lsmt top.lsmt --rw)" disk.raw
}
