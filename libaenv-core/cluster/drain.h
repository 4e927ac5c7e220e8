#pragma once

// Moving every VM off a node.

#include <map>
#include <vector>

#include "cluster/this_node.h"

namespace aenv::cluster {

struct Drained {
  std::vector<std::string> moved;
  std::vector<std::string> stored;            // in the repository, for whichever node is asked next
  std::map<std::string, std::string> stayed;  // with the reason
};

// Drains the node: from now on nothing is placed on it. Its running VMs move to other nodes, and its paused
// VMs are stored. A VM that fails to leave is tried again until the deadline, and then runs on here.
Drained drain(const ThisNode& node, Deadline retry_deadline);

struct PausedForStop {
  std::vector<FileLock> locks;                  // these keep attached commands from waking the VMs again
  std::map<std::string, std::string> failures;  // the VMs that still run, with the reason
};

// Drains the node for three quarters of the time that is left, and then pauses what has stayed to the state
// directory, however long that takes. A thread may be left running, so the caller must end the process
// without destroying the node's parts, and keep the result until then.
PausedForStop drain_before_stop(const ThisNode& node, Deadline deadline);

// Wakes the VMs that a drain put to sleep and did not move, unless the node is draining.
void resume_interrupted(const ThisNode& node);

}  // namespace aenv::cluster
