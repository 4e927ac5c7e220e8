#pragma once

#include "vm/model/record.h"

namespace aenv::server {

// The label of a VM that is there only to reach a volume's files.
constexpr const char* kHiddenLabel = "api.volume-files";

// Such a VM, or one that waits in a pool. It is no sandbox, so it is neither listed, bound nor moved.
inline bool is_hidden(const vm::VmRecord& vm) {
  return !vm.pool.empty() || vm.labels.contains(kHiddenLabel);
}

}  // namespace aenv::server
