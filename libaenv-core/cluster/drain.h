#pragma once

// Moving every VM off a node.

#include <map>
#include <vector>

#include "cluster/this_node.h"

namespace aenv::cluster {

struct Drained {
  std::vector<std::string> moved;
  std::vector<std::string> stored;            // left in the repository, where any node can take them over
  std::map<std::string, std::string> stayed;  // the VMs that are still here, each with the reason
};

// Drains the node: from now on no VM is placed on it. Its running VMs move to other nodes, and its paused VMs
// are stored. A VM that fails to leave is tried again until the deadline, and after that keeps running on
// this node.
Drained drain(const ThisNode& node, Deadline retry_deadline);

struct PausedForStop {
  std::vector<FileLock> locks;                  // these keep attached commands from waking the VMs again
  std::map<std::string, std::string> failures;  // the VMs that still run, with the reason
};

// Drains the node for three quarters of the time until the deadline. Then it pauses the remaining VMs to the
// state directory, however long that takes. The draining thread may still be running on return, so the caller
// must end the process without destroying the objects in `node`, and must keep the result until then.
PausedForStop drain_before_stop(const ThisNode& node, Deadline deadline);

// Wakes the VMs that a drain put to sleep and did not move, unless the node is draining.
void resume_interrupted(const ThisNode& node);

}  // namespace aenv::cluster
