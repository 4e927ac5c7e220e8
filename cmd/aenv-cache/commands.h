#pragma once

#include "cli/command.h"

namespace aenv::cache_command {

// ls, fetch, warm, record and trace.
std::vector<cli::Command> layer_commands();
// status, clear, serve and stop.
std::vector<cli::Command> fetcher_commands();

// The main function of a fetcher that was started on demand by a process that reads a remote layer. It
// inherits the descriptors that storage/cache/fetcher_link.h describes.
int run_launched(const Path& state_directory);

}  // namespace aenv::cache_command
