#pragma once

#include <sys/types.h>

#include <variant>

#include "base/fd.h"
#include "guest/init/secret_files.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {

// A command's process, which leads a session of its own, and our ends of its streams. The descriptors are
// non-blocking.
struct Process {
  pid_t pid = 0;
  pid_t shown_pid = 0;  // as commands and clients know it, which differs inside an init's system
  UniqueFd input;
  UniqueFd output;
  UniqueFd errors;  // empty with a terminal, where `input` and `output` are both its master
  std::unique_ptr<SecretFiles> secrets;
};

// `secrets` stands in for `run.secrets`, so that the values are not copied.
std::variant<Process, agent::Failure> spawn(agent::Run run, const std::vector<std::string>& secrets);

}  // namespace aenv::guest
