# shellcheck shell=bash disable=SC2034
# What the benchmarks of guests share: the real image as "real", and the work that its guests do.
# shellcheck source=scripts/bench/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
needs qemu-system-x86_64 qemu-img jq socat
image=$("$ROOT/tests/images/make-real-image") || skip "the real image could not be made"
export AENV_VMM=qemu
aenv-pull "oci:$image" --name real >/dev/null

# A random mebibyte repeated: neither side looks for duplicates, and an emulated guest is slow to make more.
fill='python3 -c "import os; open(\"/dev/shm/held\", \"wb\").writelines([os.urandom(1 << 20)] * 400)"'
change='dd if=/dev/urandom of=/dev/shm/held bs=1M count=8 conv=notrunc status=none'

# start_filled MEMORY: prints the ID of a VM with 400 MiB in use, all of it in a snapshot.
start_filled() {
  local vm
  vm=$(aenv-vm start real --cold --memory "$1" --cpus 1)
  aenv-vm exec "$vm" -- sh -c "$fill"
  aenv-snap create "$vm" >/dev/null
  echo "$vm"
}

describe_vm() {
  aenv-vm inspect "$1" | jq -r '"\(.vmm) \(.machine.vmm_version), \(.accel), disk over \(.runtime.disk_export), memory over \(
    .runtime.memory_export // "none"), changed pages by \(.runtime.changed_pages_by // "none yet")"'
}

# peer_saves ROUNDS CHANGE: prints the pauses of QEMU's full saves, and leaves the files that bare-qemu restores.
peer_saves() {
  [[ -e base.raw ]] || aenv-lsmt cat real -o base.raw
  qemu-img create -q -f qcow2 -F raw -b base.raw saved.qcow2
  bare-qemu save saved.qcow2 "$1" -- "$fill" "$2"
}

# private_mib PID...
private_mib() {
  local pid
  for pid; do cat "/proc/$pid/smaps_rollup"; done | awk '/^(Anonymous|Swap):/ { kib += $2 } END { print kib / 1024 }'
}
