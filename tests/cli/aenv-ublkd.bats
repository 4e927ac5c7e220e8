#!/usr/bin/env bats

load ../lib/helpers
load ../lib/aenv-ublkd

setup() {
  common_setup
  needs nbdcopy qemu-io
  make_stack
}

add_nbd() {
  aenv-ublkd add --transport nbd "$@"
}

# reads_as EXPORT FILE
reads_as() {
  nbdcopy "$1" - | cmp - "$2"
}

# change EXPORT QEMU-IO-COMMAND...: makes the same changes to the export and to disk.raw.
change() {
  local target command commands=()
  for command in "${@:2}"; do commands+=(-c "$command"); done
  for target in "$1" disk.raw; do qemu-io -f raw -d unmap -t writeback "${commands[@]}" "$target" >/dev/null; done
}

@test "an NBD export reads as its stack and refuses writes" {
  succeeds add_nbd base.lsmt top.lsmt
  assert_contains "$output" nbd+unix://
  reads_as "$output" disk.raw
  exits 1 'Permission denied' qemu-io -f raw -c 'write 0 512' "$output"
}

@test "a FUSE export reads as its stack and refuses writes" {
  needs_fuse
  file=$(aenv-ublkd add base.lsmt top.lsmt --transport FUSE)
  cmp "$file" disk.raw
  exits 1 'Read-only file system' dd if=/dev/zero of="$file" count=1 conv=notrunc status=none
  succeeds aenv-ublkd rm "$file"
  [[ ! -e $file ]]
}

@test "a compressed layer that is not cached is read with and without io_uring" {
  aenv-lsmt compress top.lsmt -o top.zfile
  for AENV_IO_URING in 1 0; do
    export AENV_IO_URING
    disk=$(add_nbd base.lsmt top.zfile)
    sync base.lsmt
    dd if=base.lsmt iflag=nocache count=0 status=none
    reads_as "$disk" disk.raw
    [[ $AENV_IO_URING == 1 || $(daemon_field io_uring) == false ]]
    aenv-ublkd stop
  done
}

@test "an image is served by its name" {
  needs e2fsck
  aenv-pull "oci:$(busybox_image)" --name busybox --size 64M
  nbdcopy "$(add_nbd busybox)" copy.raw
  e2fsck -fn copy.raw
  fails 2 "only a snapshot has memory" add_nbd busybox --memory
}

@test "read-only exports of the same files are one, which ends with its last reference" {
  ln base.lsmt other-name.lsmt
  first=$(add_nbd base.lsmt top.lsmt)
  assert_equal "$(add_nbd other-name.lsmt top.lsmt)" "$first"
  succeeds aenv-ublkd ls --json
  assert_json 'length == 1 and .[0].references == 2 and .[0].layer_count == 2 and .[0].size_bytes == 16777216'
  rm ./*.lsmt
  succeeds aenv-ublkd rm "$first"
  reads_as "$first" disk.raw
  id=$(aenv-ublkd ls -q)
  fails 3 "no such export" aenv-ublkd rm "${id:0:3}"
  succeeds aenv-ublkd rm "${id:0:5}"
  fails 3 "no such export" aenv-ublkd rm "$first"
  succeeds aenv-ublkd rm --force "$first"
}

@test "restack seals writes, discards and zeros as a layer, and the export goes on" {
  disk=$(add_nbd base.lsmt top.lsmt --rw)
  change "$disk" 'write -P 1 1000 70000' 'write -z 1M 100k' 'discard 2M 64k' 'write -f -P 2 15M 1M' flush
  first=$(aenv-ublkd restack "$disk")
  aenv-lsmt cat base.lsmt top.lsmt "$first" | cmp - disk.raw

  change "$disk" 'write -P 3 0 4k'
  succeeds aenv-ublkd stat "$disk" --json
  assert_json '.upper_bytes == 4096 and (.layers | length) == 3 and .counters.writes >= 3 and .counters.errors == 0'
  succeeds aenv-ublkd restack "$disk" -o second.lsmt
  assert_equal "$output" second.lsmt
  empty=$(aenv-ublkd restack "$disk")
  aenv-lsmt verify base.lsmt top.lsmt "$first" second.lsmt "$empty"
  aenv-lsmt cat base.lsmt top.lsmt "$first" second.lsmt "$empty" | cmp - disk.raw
  reads_as "$disk" disk.raw
}

@test "a writable FUSE export takes writes and hole punches, grows, and cannot be truncated" {
  needs_fuse
  file=$(aenv-ublkd add base.lsmt top.lsmt --rw --transport fuse)
  aenv-ublkd resize "$file" 20M
  truncate -s 20M disk.raw
  for target in "$file" disk.raw; do
    dd if=base.lsmt of="$target" bs=1000001 seek=15 count=3 conv=notrunc,fsync status=none
    fallocate --punch-hole --offset 777 --length 1M "$target"
  done
  exits 1 'Operation not permitted' truncate -s 0 "$file"
  cmp "$file" disk.raw
}

@test "an upper in a folder of the user's is served again by that folder alone" {
  disk=$(add_nbd base.lsmt top.lsmt --upper 'my, upper' --size 32M)
  truncate -s 32M disk.raw
  change "$disk" 'write -P 7 31M 1M'
  fails 1 "in use by export" add_nbd --upper 'my, upper/'
  aenv-ublkd rm "$disk"
  fails 2 "over other layers" add_nbd base.lsmt --upper 'my, upper'
  rm ./*.lsmt
  reads_as "$(add_nbd --upper 'my, upper')" disk.raw
}

@test "stop keeps unsealed writes for the next daemon, and leaves no process, socket or mount" {
  needs_fuse
  disk=$(add_nbd base.lsmt top.lsmt --rw)
  file=$(aenv-ublkd add base.lsmt --transport fuse)
  change "$disk" 'write -P 7 0 1M'
  succeeds aenv-ublkd stop
  no_marked_processes
  [[ ! -e ${file%/fuse/*} ]]
  succeeds aenv-ublkd stop
  succeeds aenv-ublkd ls --json
  assert_json 'length == 1 and .[0].state == "stopped"'
  fails 3 "no daemon" aenv-ublkd status

  background aenv-ublkd serve
  wait_for 30 aenv-ublkd status
  reads_as "$disk" disk.raw
  fails 1 "already serving" aenv-ublkd serve
}

@test "the daemon leaves when it is idle, and when its state directory is removed" {
  aenv-ublkd rm "$(add_nbd base.lsmt)"
  wait_for 30 no_marked_processes
  transport=nbd
  if [[ -w /dev/fuse ]]; then transport=fuse; fi
  location=$(aenv-ublkd add base.lsmt --transport "$transport")
  rm -r "$AENV_STATE_DIR"
  wait_for 30 no_marked_processes
  [[ ! -e ${location#*=} && ! -e $AENV_STATE_DIR ]]
}

@test "a copy of a state directory leaves the exports of the original alone" {
  disk=$(add_nbd base.lsmt top.lsmt --upper upper)
  cp -a "$AENV_STATE_DIR" "$(other_state copy)"
  aenv-ublkd stop --state-dir "$(other_state copy)"
  reads_as "$disk" disk.raw
}

@test "an NBD client that reconnects loses no write, flushed or not, when the daemon is killed" {
  disk=$(add_nbd base.lsmt top.lsmt --rw)
  mkfifo commands
  qemu-io -t writeback --image-opts \
    "driver=nbd,server.type=unix,server.path=$(export_field "$disk" nbd_socket),reconnect-delay=60" \
    <commands >qemu.log 3>&- &
  client=$!
  exec {input}>commands
  for round in 1 2; do
    echo "write -P $round ${round}M 64k" >&"$input"
    wait_for 30 has_more "$disk" writes 0
    kill_daemon
  done
  printf 'read -P 1 1M 64k\nread -P 2 2M 64k\n' >&"$input"
  exec {input}>&-
  wait "$client"
  assert_equal "$(grep -c 'read 65536/65536' qemu.log)" 2
}

@test "fio verifies a FUSE export across restacks, kills and an upgrade" {
  needs fio
  needs_fuse
  survives_under_fio "$(aenv-ublkd add base.lsmt top.lsmt --rw --transport fuse)" --ioengine=psync --fallocate=none
}

@test "a killed keeper is replaced" {
  disk=$(add_nbd base.lsmt top.lsmt)
  keeper=$(daemon_field keeper_pid)
  kill -KILL "$keeper"
  wait_for 30 process_gone "$keeper"
  kill_daemon
  reads_as "$disk" disk.raw
}

@test "when daemon and keeper are both killed, readers get an error and flushed writes survive" {
  needs_fuse
  file=$(aenv-ublkd add base.lsmt top.lsmt --rw --transport fuse)
  for target in "$file" disk.raw; do dd if=top.lsmt of="$target" conv=notrunc,fsync bs=1M status=none; done
  exec {reader}<"$file"
  kill_daemon_and_keeper
  exits 1 'Transport endpoint is not connected' head -c 1 <&"$reader"
  exec {reader}<&-
  succeeds aenv-ublkd ls --json
  assert_json '.[0].state == "dead"'
  succeeds aenv-ublkd stop
  succeeds aenv-ublkd stop
  refute grep -F "${file%/*}" /proc/self/mountinfo

  background aenv-ublkd serve
  wait_for 30 aenv-ublkd status
  cmp "$file" disk.raw
}

@test "a layer that is cut short gives errors, never stale bytes, and reads again once it is whole" {
  seq 1 200000 >text.raw
  truncate -s 1M text.raw
  aenv-lsmt import text.raw -o text.lsmt
  aenv-lsmt compress text.lsmt -o text.zfile
  for layer in text.lsmt text.zfile; do
    disk=$(add_nbd "$layer")
    cp "$layer" whole
    qemu-io -r -f raw -c 'read 0 4k' "$disk"
    truncate -s 8k "$layer"
    exits 1 'Input/output error' qemu-io -r -f raw -c 'read 512k 4k' "$disk"
    has_more "$disk" errors 0
    grep -F "$layer" "$AENV_STATE_DIR/run/ublkd/log"
    cat whole >"$layer"
    reads_as "$disk" text.raw
  done
}

@test "a full host disk fails writes with ENOSPC, while reads go on" {
  mkdir small
  mount -t tmpfs -o size=1M tmpfs small 2>/dev/null || skip "this user cannot mount a small filesystem"
  disk=$(add_nbd base.lsmt top.lsmt --upper small/upper)
  run qemu-io -f raw -c 'write 8M 4M' "$disk"
  assert_contains "$output" "No space left on device"
  reads_as "$disk" disk.raw
  mount -o remount,size=8M small
  change "$disk" 'write -P 1 8M 4M'
  aenv-ublkd restack "$disk" -o rest.lsmt
  aenv-lsmt cat base.lsmt top.lsmt rest.lsmt | cmp - disk.raw
  aenv-ublkd stop
  umount small
}

@test "bad input gets one line and the right status, and exports nothing" {
  head -c 100000 base.lsmt >cut.lsmt
  fails 4 "cut.lsmt" add_nbd base.lsmt cut.lsmt --rw
  fails 4 "not an LSMT layer" add_nbd disk.raw
  fails 3 "missing.lsmt" add_nbd base.lsmt missing.lsmt
  fails 3 "nothing" add_nbd nothing
  fails 2 "STACK" add_nbd
  fails 2 "not a transport" aenv-ublkd add base.lsmt --transport scsi
  fails 2 "writable" add_nbd base.lsmt --size 1G
  fails 2 "multiple of 512" add_nbd base.lsmt --rw --size 20000001
  fails 2 "folder of its own" add_nbd base.lsmt --upper .
  fails 3 "holds no disk" add_nbd --upper nowhere
  prints_nothing aenv-ublkd ls -q

  fails 2 "read-only" aenv-ublkd restack "$(add_nbd base.lsmt)"
  disk=$(add_nbd base.lsmt --rw)
  fails 2 "cannot shrink" aenv-ublkd resize "$disk" 1M
  fails 2 "exists" aenv-ublkd restack "$disk" -o top.lsmt
  fails 3 "no/such" aenv-ublkd restack "$disk" -o no/such/file
  fails 3 "no such export" aenv-ublkd stat zzz
}

@test "a user who is not root is served over NBD, and told what another transport lacks" {
  inputs=$PWD
  become_user
  cp "$inputs"/{base.lsmt,top.lsmt,disk.raw} .
  chmod a+r ./*.lsmt
  disk=$(as_user aenv-ublkd add base.lsmt top.lsmt --rw)
  change "$disk" 'write -P 1 0 64k'
  layer=$(as_user aenv-ublkd restack "$disk")
  aenv-lsmt cat base.lsmt top.lsmt "$layer" | cmp - disk.raw
  fails 1 "ublk" as_user aenv-ublkd add base.lsmt --transport ublk
}
