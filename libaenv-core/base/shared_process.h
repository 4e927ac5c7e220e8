#pragma once

#include <string>
#include <vector>

#include "base/process.h"

// Processes that serve every user of a state directory, although one user happens to start them.
namespace aenv {

// Like spawn_detached, but the process takes as little from its caller as the kernel permits. Its environment
// is aenv's own settings, a standard PATH, the account's HOME, and `options.environment`. Its limits, umask,
// priority and CPU affinity are reset.
void spawn_shared(SpawnOptions options);

// Adds our PATH to the options, for a shared process that must find the same VMM and network uplink program
// as we would.
SpawnOptions with_own_path(SpawnOptions options);

// Whether the process `pid` is more restricted than we are, in ways that it cannot undo without privilege:
// its hard limits, and a lowered priority. Only the most harmful limit in which the two processes differ is
// compared, so they can never each find the other more restricted.
bool has_tighter_limits_than_ours(pid_t pid);

}  // namespace aenv
