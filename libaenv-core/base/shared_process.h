#pragma once

#include <string>
#include <vector>

#include "base/process.h"

// Processes that serve every user of a state directory, although one of them happens to start them.
namespace aenv {

// Like spawn_detached, but the process takes as little from its caller as the kernel permits. Its environment
// is aenv's own settings, a standard PATH, the account's HOME, and `options.environment`. Its limits, umask,
// priority and processors are reset.
void spawn_shared(SpawnOptions options);

// Adds our PATH, for a shared process that must find the same VMM and uplink as we would.
SpawnOptions with_own_path(SpawnOptions options);

// Whether a process is more restricted than this one in what it cannot undo without privilege: its hard
// limits, and how far it has lowered its priority. The most harmful limit in which the two differ decides, so
// two processes can never each find the other more restricted.
bool has_tighter_limits_than_ours(pid_t pid);

}  // namespace aenv
