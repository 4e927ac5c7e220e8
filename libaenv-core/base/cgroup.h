#pragma once

#include <vector>

#include "base/fd.h"

namespace aenv {

// A service manager ends a job by killing its cgroup, which would also kill a daemon that other jobs share.
// This function creates a cgroup named "aenv" in each hierarchy that tracks jobs and that we may change, and
// opens its cgroup.procs file. A process joins by writing "0" to each file. Where we may not leave a cgroup
// above the job's own, that cgroup's resource limits still apply.
std::vector<UniqueFd> open_background_cgroups();

}  // namespace aenv
