#pragma once

// VMs that exist only as files in a state directory, for tests that need no guest.

#include "base/sha256.h"
#include "base/wall_time.h"
#include "unit/support.h"
#include "vm/model/record.h"

namespace aenv::test {

// A VM that was paused on request, with no network and no layers.
inline vm::VmRecord paused_vm(std::string name = "") {
  return {.id = vm::VmId::random(),
          .name = std::move(name),
          .created = format_time(wall_time()),
          .source = sha256("image"),
          .state = vm::VmState::kPaused,
          .checkpoint = {.disks = {{.mount_path = "/", .size_bytes = kGiB}},
                         .machine = {.vmm = "qemu", .accel = "tcg", .cpus = 1, .memory_bytes = 256 * kMiB}}};
}

// A lifetime of an hour, of which `left` remains. A negative time means that the deadline has passed.
inline vm::Lifetime lifetime_with(Milliseconds left, vm::Expiry on_ttl) {
  return {.ttl = std::chrono::hours(1),
          .on_ttl = on_ttl,
          .deadline = std::chrono::floor<Milliseconds>(wall_time()) + left};
}

inline vm::VmFolder add_vm(const store::Store& store, const vm::VmRecord& record) {
  const vm::VmFolder draft(store, store.tmp() / record.id.text());
  make_directories(draft.path());
  write_file_atomically(draft.lock_file(), "", Durability::kCrash);
  draft.write(record, Durability::kCrash);
  vm::register_vm(store, draft, record);
  return {store, record.id};
}

// The VM counts as running for as long as the lock is held, as it would be by a supervisor.
[[nodiscard]] inline FileLock add_running_vm(const store::Store& store, vm::VmRecord record) {
  record.state = vm::VmState::kRunning;
  const vm::VmFolder folder = add_vm(store, record);
  make_directories(folder.live());
  return FileLock::acquire(folder.lock_file(), LockMode::kExclusive);
}

// A checkpoint and a VM's record, with every key that release 9e763e8 wrote.
inline const std::string kReleasedCheckpoint = R"({
  "parent": "sha256:1111111111111111111111111111111111111111111111111111111111111111",
  "defaults": {"env": ["A=100%"], "user": "app", "working_dir": "/srv", "entrypoint": ["sh"], "cmd": ["-i"]},
  "oci_config": "",
  "disks": [{"mount_path": "/", "read_only": false, "size_bytes": 1073741824, "layers": [
    {"digest": "sha256:2222222222222222222222222222222222222222222222222222222222222222", "size_bytes": 8192,
     "created_by": "RUN make"},
    {"file": "0123abcd", "size_bytes": 4096, "created_by": "pause", "shared": true}]}],
  "machine": {"vmm": "qemu", "vmm_version": "7.2.0", "accel": "kvm", "type": "microvm-legacy", "cpu_model": "host",
    "cpu_features": ["avx"], "devices": ["block"], "cpus": 2, "memory_bytes": 268435456,
    "kernel_version": "6.1.0", "agent_protocol": 3},
  "memory": [{"file": "4567abcd", "size_bytes": 4096, "created_by": "pause"}],
  "device_state": [{"file": "89abcdef", "size_bytes": 4096, "created_by": "pause"}],
  "device_state_bytes": 1000,
  "network_limits": [{"allow": [], "deny": ["a.test"]}]})";

inline const std::string kReleasedVm = R"({
  "format": 1, "id": "0123456789abcdef", "name": "box", "created": "2026-01-01T00:00:00.000000Z",
  "source": "sha256:1111111111111111111111111111111111111111111111111111111111111111",
  "state": "paused", "failure": "", "disk_iops": 100, "disk_bytes_per_second": 0,
  "network": {"mode": "nat", "allow": ["b.test"], "deny": [], "limit": {"allow": [], "deny": ["c.test"]}},
  "labels": {"team": "a"},
  "lifetime": {"ttl_ms": 60000, "on_ttl": "remove", "idle_ms": 5000, "paused_by": "idle",
    "deadline_unix_ms": 1767225660000},
  "volumes": [{"name": "data", "id": "00ff", "slot": 1, "read_only": true}],
  "pool": "", "runtime": {}, "checkpoint": )" +
                                       kReleasedCheckpoint + "}";

}  // namespace aenv::test
