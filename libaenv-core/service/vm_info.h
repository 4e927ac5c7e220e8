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
  store::RecordId parent;  // its last snapshot, else its source
  vm::VmState state = vm::VmState::kStarting;
  std::string failure;
  std::string waiting_for;  // the source of a remote layer that it cannot reach, if any
  std::string pool;
  store::Labels labels;
  vm::Lifetime lifetime;
  store::Machine machine;
  store::CommandDefaults defaults;
  std::optional<pid_t> supervisor_pid;  // these two only while it runs
  std::optional<pid_t> vmm_pid;

  static VmInfo of(const vm::VmRecord& record);

  // For messages: its name, else its ID.
  [[nodiscard]] const std::string& label() const { return name.empty() ? id.text() : name; }
  // The time until its deadline, or its whole time to live while its clock is stopped. Empty if it has no
  // such limit.
  [[nodiscard]] std::optional<int64_t> seconds_left() const;
};

// The form in which a server sends this to a command. The deadline is sent as the time that is left, since
// their clocks may differ.
void serialize(Codec& codec, VmInfo& info);

// What `aenv-vm ls --json` prints of a VM.
Document summarize(const VmInfo& info);
// What `aenv-vm inspect` prints.
Document describe_fully(const store::Store& store, const vm::VmRecord& record);

}  // namespace aenv::service
