#pragma once

#include <optional>

#include "cli/command.h"
#include "vm/model/outage.h"

namespace aenv::cli {

// While it lives, says on stderr when a local VM begins to wait for the source of a remote layer.
class OutageNotice {
 public:
  OutageNotice(const Args& args, const vm::VmId& id);

 private:
  std::optional<vm::OutageWatch> watch_;
};

}  // namespace aenv::cli
