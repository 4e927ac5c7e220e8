#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace aenv::cli {

// Names and short IDs of images and snapshots; of snapshots alone; and REFs or files, for a STACK.
Completion complete_refs();
Completion complete_snapshots();
Completion complete_stack();

// The last of `words` is the one being typed, and may be empty. Never fails, and creates nothing.
void print_completions(const Command& program, const std::vector<std::string>& words);

// The chosen server, with a short timeout, since a user is waiting at a prompt.
std::unique_ptr<service::VmService> server_for_completion();

}  // namespace aenv::cli
