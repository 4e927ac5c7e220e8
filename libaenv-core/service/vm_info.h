#pragma once

#include <optional>
#include <string>

#include "vm/model/record.h"
#include "vm/ops/stats.h"

namespace aenv::service {

// What a command can know of a VM, whether it is on this host or on a server.
struct VmInfo {
  vm::VmId id;
  std::string name;
  std::string created;
  store::RecordId source;
  store::RecordId parent;  // the VM's last snapshot, or its source if it has no snapshot
  vm::VmState state = vm::VmState::kStarting;
  std::string failure;
  std::string waiting_for;  // the source of a remote layer that the VM cannot reach, if any
  std::string pool;
  store::Labels labels;
  vm::Lifetime lifetime;
  store::Machine machine;
  store::CommandDefaults defaults;
  std::optional<pid_t> supervisor_pid;  // both PIDs are set only while the VM runs
  std::optional<pid_t> vmm_pid;
  std::vector<vm::Link> links;
  std::string forked_from;  // both are IDs of VMs, or empty
  std::string service_of;
  std::set<std::string> secrets;  // the IDs of the secrets that its memory may hold

  static VmInfo of(const vm::VmRecord& record);

  // How messages refer to the VM: by its name, or by its ID if it has no name.
  [[nodiscard]] const std::string& label() const { return name.empty() ? id.text() : name; }
  // Returns the time until the VM's deadline, or the VM's whole time to live while its countdown is stopped.
  // Returns nothing if the VM has no time to live.
  [[nodiscard]] std::optional<int64_t> seconds_left() const;
};

// The form in which a server sends a VmInfo to a command. The deadline is sent as the time that is left,
// since the two hosts' clocks may differ.
void serialize(Codec& codec, VmInfo& info);

// What `aenv-vm ls --json` prints of a VM.
Document summarize(const VmInfo& info);
// What `aenv-vm inspect` prints.
Document describe_fully(const store::Store& store, const vm::VmRecord& record);

}  // namespace aenv::service
