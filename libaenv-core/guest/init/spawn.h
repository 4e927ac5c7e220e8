#pragma once

#include <sys/types.h>

#include <variant>

#include "base/fd.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {

// A command's process, which leads a session of its own, and our ends of its streams. The descriptors are
// non-blocking.
struct Process {
  pid_t pid = 0;
  UniqueFd input;
  UniqueFd output;
  UniqueFd errors;  // empty with a terminal, where `input` and `output` are both its master
};

std::variant<Process, agent::Failure> spawn(agent::Run run);

}  // namespace aenv::guest
