#pragma once

#include "vm/ops/removal.h"

namespace aenv::service {

// The label of a VM that a server starts only to reach a volume's files.
constexpr const char* kHiddenLabel = "api.volume-files";

// A VM is hidden if it has that label, or waits in a pool. Clients do not see it, and a cluster neither
// records nor moves it.
inline bool is_hidden(const vm::VmRecord& record) {
  return !record.pool.empty() || record.labels.contains(kHiddenLabel);
}

// "Sandbox" is the E2B API's word for a VM that a client can use: one that is running or paused, and not
// hidden.
inline bool is_sandbox(const vm::VmRecord& record) {
  const bool is_usable = record.state == vm::VmState::kRunning || record.state == vm::VmState::kPaused;
  return is_usable && !is_hidden(record) && !vm::is_overdue(record);
}

}  // namespace aenv::service
