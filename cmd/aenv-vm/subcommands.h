#pragma once

#include <vector>

#include "cli/command.h"

namespace aenv::vm_command {

// start, pause, resume, reset, ttl, recover and rm.
std::vector<cli::Command> lifecycle_commands();
// exec, shell, ps, wait, kill, logs and cp.
std::vector<cli::Command> guest_commands();
std::vector<cli::Command> sync_commands();
// ls, inspect and kernel.
std::vector<cli::Command> listing_commands();
cli::Command tree_command();
cli::Command stats_command();
cli::Command pool_command();

}  // namespace aenv::vm_command
