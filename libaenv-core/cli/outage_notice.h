#pragma once

#include <optional>

#include "cli/command.h"
#include "vm/model/outage.h"

namespace aenv::cli {

// While this object exists, it prints a message whenever the VM begins to wait because the source of a remote
// layer is unavailable. It does nothing for a VM on a server.
class OutageNotice {
 public:
  OutageNotice(const Args& args, const vm::VmId& id);

 private:
  std::optional<vm::OutageWatch> watch_;
};

}  // namespace aenv::cli
