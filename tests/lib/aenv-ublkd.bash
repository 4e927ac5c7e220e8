# shellcheck shell=bash disable=SC2154,SC2317
# What the tests of aenv-ublkd share. Load it after helpers.

# Makes base.lsmt and top.lsmt, and disk.raw, which is what the two read as.
make_stack() {
  truncate -s 16M disk.raw
  dd if=/dev/urandom of=disk.raw bs=1M count=6 conv=notrunc status=none
  aenv-lsmt import disk.raw -o base.lsmt >/dev/null
  dd if=/dev/urandom of=disk.raw bs=512 seek=9001 count=5000 conv=notrunc status=none
  dd if=/dev/zero of=disk.raw bs=4096 seek=10 count=20 conv=notrunc status=none
  aenv-lsmt import disk.raw -o top.lsmt --base base.lsmt >/dev/null
}

# json_field NAME COMMAND...: without jq, which takes seconds to start in an emulated guest.
json_field() {
  [[ $("${@:2}" --json) =~ \"$1\":\ *\"?([^\",[:space:]}]*) ]] && echo "${BASH_REMATCH[1]}"
}

daemon_field() {
  json_field "$1" aenv-ublkd status
}

export_field() {
  json_field "$2" aenv-ublkd stat "$1"
}

# Returns once the keeper has taken its place.
kill_daemon() {
  local pid
  pid=$(daemon_field pid)
  kill -KILL "$pid"
  wait_for 30 process_gone "$pid"
  assert_differs "$(daemon_field pid)" "$pid"
}

kill_daemon_and_keeper() {
  local pid keeper
  pid=$(daemon_field pid) keeper=$(daemon_field keeper_pid)
  kill -STOP "$pid"
  kill -KILL "$keeper" "$pid"
  wait_for 30 process_gone "$keeper"
  wait_for 30 process_gone "$pid"
}

# has_more EXPORT COUNTER NUMBER
has_more() {
  (($(export_field "$1" "$2") > $3))
}

# survives_under_fio EXPORT FIO-OPTION...: checksummed random writes, read back again and again while the export is
# restacked and its daemon is killed and upgraded. Then the layers must read as the export does.
survives_under_fio() {
  local disk=$1 fio round layers=(base.lsmt top.lsmt)
  fio --name=load --filename="$disk" --rw=randwrite --bsrange=4k-64k --size=8M --verify=crc32c --verify_backlog=64 \
    --verify_fatal=1 --verify_state_save=0 --nice=19 --time_based --runtime=600 --output=fio.log "${@:2}" 3>&- &
  fio=$!
  for round in 1 2 3; do
    wait_for 60 has_more "$disk" reads 100
    layers+=("$(aenv-ublkd restack "$disk")")
    if ((round == 2)); then aenv-ublkd restart; else kill_daemon; fi
  done
  wait_for 60 has_more "$disk" reads 100
  kill -INT "$fio"
  wait "$fio" || true
  grep -q 'err= 0' fio.log || complain "$(cat fio.log)"
  layers+=("$(aenv-ublkd restack "$disk")")
  aenv-lsmt cat "${layers[@]}" | cmp - "$disk"
}

# Needs tests/lib/vm.bash too. The clone b copies from memory that it shares, and has yet to read, to its disk with no
# flush, while the daemon is killed twice and upgraded once.
# shellcheck disable=SC2016
guest_outlives_daemon() {
  local writer count round
  aenv-vm start box --name a
  guest a 'head -c $((4 << 20)) /dev/urandom >/dev/shm/held; md5sum </dev/shm/held >/sum'
  aenv-fork a --name b
  : >progress
  guest b 'i=0; while [ ! -e /stop ]; do
      dd if=/dev/shm/held of=/file bs=32k skip=$((i % 128)) seek=$((i % 128)) count=1 oflag=direct conv=notrunc status=none
      echo $((i += 1)); done; echo 3 >/proc/sys/vm/drop_caches
      cmp -n $(((i < 128 ? i : 128) * 32768)) /file /dev/shm/held; md5sum </dev/shm/held | cmp - /sum' >progress &
  writer=$!
  moved_on() { (($(wc -l <progress) > count + 3)); }
  for round in kill_daemon 'aenv-ublkd restart' kill_daemon :; do
    count=$(wc -l <progress)
    wait_for 120 moved_on
    $round
  done
  guest b 'touch /stop'
  assert_status 0 "$writer"
  aenv-snap create b --name after
  assert_equal "$(aenv-lsmt get after --path /file | md5sum)" "$(guest b 'md5sum </file')"
  assert_disk_is_sound after
}

linux_is_at_least() {
  printf '%s\n' "$1" "$(uname -r)" | sort -CV
}

# Starts a daemon whose every ublk command gets the error that means "no free slot", until free_ublk_slots. Recent
# kernels do not limit root's devices, so the error is injected.
take_ublk_slots() {
  needs strace
  AENV_IO_URING=0 background aenv-ublkd serve
  local daemon=$!
  has_control() { [[ $(readlink "/proc/$daemon"/fd/*) == */dev/ublk-control* ]]; }
  wait_for 20 has_control
  background strace --follow-forks --attach "$daemon" --output /dev/null -e io_uring_setup -e inject=io_uring_setup:error=EACCES
  SLOT_TAKER=$!
  wait_for 20 grep -q 'attached with' "$SCRATCH/background.log"
}

free_ublk_slots() {
  kill "$SLOT_TAKER"
  wait_for 20 process_gone "$SLOT_TAKER"
}
