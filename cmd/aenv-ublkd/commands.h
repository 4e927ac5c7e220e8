#pragma once

#include <vector>

#include "cli/command.h"
#include "storage/block/launch.h"

namespace aenv::ublkd {

// add, ls, stat, restack, resize and rm.
std::vector<cli::Command> export_commands();
// serve, status, restart and stop.
std::vector<cli::Command> daemon_commands();

// The main function of a daemon or a keeper that another process started. Returns the exit status.
int run_inherited(block::Inheritance inheritance);

}  // namespace aenv::ublkd
