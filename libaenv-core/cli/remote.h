#pragma once

#include "base/json_fwd.h"
#include "cli/command.h"

// Decides whether a command works on a server, and refuses what cannot be done there.
namespace aenv::cli {

// Whether the program can work on a server (see Command::follows_server) and the user has chosen one.
bool goes_to_server(const Command& program);

// Throws kUsage with "WHAT does not work on a server", the remedy, and how to work on this host instead.
[[noreturn]] void refuse_remotely(std::string_view what, std::string_view remedy);
// Refuses --plain-http and --ca-file in a remote command, because only a node's operator may decide how the
// node reaches registries.
void refuse_registry_options(const Args& args);

// Call this in a command that removes VMs without naming them. It throws kUsage if the environment names both
// a server and an existing state directory, because the user may have meant the VMs of either.
void refuse_if_target_is_unclear(const Args& args, std::string_view what);

}  // namespace aenv::cli
