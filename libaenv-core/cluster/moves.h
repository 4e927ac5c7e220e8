#pragma once

#include "server/common/sandboxes.h"
#include "base/lock.h"
#include "vm/model/lifetime.h"

// Sending sandboxes to other nodes.
namespace aenv::server {

struct Drained {
  std::vector<std::string> moved;
  std::vector<std::string> stored;            // in the repository, for whichever node is asked next
  std::map<std::string, std::string> stayed;  // with the reason
};

// From now on nothing is placed on the node. Whatever runs there moves, and whatever is paused is stored. A
// sandbox that fails to leave is tried again until the deadline, and then runs on here.
Drained drain(Node& node, Deadline retry_deadline);

struct Parked {
  std::vector<FileLock> locks;                  // which keep the sandboxes from waking
  std::map<std::string, std::string> failures;  // of those that still run, with the reason
};

// Drains the node for three quarters of the time that is left, and then pauses what has stayed to the state
// directory, however long that takes. A thread may be left running, so the caller must end the process
// without destroying `node`, and keep the result until then.
Parked drain_before_stop(Node& node, Deadline deadline);

// Resumes the sandboxes that a drain put to sleep and did not move, unless the node is draining.
void resume_interrupted(Node& node);

// Forks a sandbox onto whichever nodes have room. All start, or those that did are removed.
std::vector<vm::VmId> spill_forks(Node& node, const Sandbox& parent, uint32_t count,
                                       const vm::LifetimeChange& lifetime);

}  // namespace aenv::server
