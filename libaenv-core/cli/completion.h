#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace aenv::cli {

// complete_refs offers the names and short IDs of images and snapshots, and complete_snapshots only those of
// snapshots. complete_stack, for a STACK operand, offers files as well as images and snapshots.
Completion complete_refs();
Completion complete_snapshots();
Completion complete_stack();

// Prints the completions of the last of `words`, which is the word being typed and may be empty. Never fails,
// and never creates a state directory.
void print_completions(const Command& program, const std::vector<std::string>& words);

// Returns a service for the chosen server. Its timeout is short, because a user is waiting at a prompt.
std::unique_ptr<service::VmService> server_for_completion();

}  // namespace aenv::cli
