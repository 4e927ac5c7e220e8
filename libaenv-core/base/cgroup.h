#pragma once

#include <vector>

#include "base/fd.h"

namespace aenv {

// A service manager ends a job by killing its cgroup, which would also kill a daemon that other jobs share.
// This creates a cgroup named "aenv" in each hierarchy that tracks jobs and that we may change, and opens its
// cgroup.procs file. A process joins by writing "0" to each file. Resource limits that are set above the job
// still apply where we cannot leave their cgroup.
std::vector<UniqueFd> open_background_cgroups();

}  // namespace aenv
