#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.h"

// An image's own init runs as PID 1 of a PID namespace and a mount namespace, and the agent stays the
// kernel's first process. The init's parent is a monitor, which stays outside. It copies the init's output to
// the console, and ends the guest when the init ends. Once the init is up, the agent enters both namespaces,
// so that every later command and job runs inside that system.
namespace aenv::guest {

constexpr std::string_view kStartInitJob = "start-init";

// The job `start-init PROGRAM [ARGUMENT...]`, where PROGRAM may be "systemd". It returns an exit status once
// the system is up, or the init has failed. SIGTERM makes it give up, and say how far the init came.
int start_init(std::vector<std::string> command);

// The agent's view of the system.
class InitSystem {
 public:
  // Call this when start-init has succeeded.
  void enter();
  // The PID by which a child of ours is known to the guest's other commands.
  [[nodiscard]] pid_t pid_inside(pid_t child) const;

 private:
  UniqueFd outer_proc_;  // empty until we have entered
};

}  // namespace aenv::guest
