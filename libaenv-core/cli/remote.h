#pragma once

#include "base/json_fwd.h"
#include "cli/command.h"

// What becomes of a command when a server is chosen.
namespace aenv::cli {

// See Command::follows_server.
bool goes_to_server(const Command& program);

// "WHAT does not work on a server; REMEDY", and how to work on this host instead.
[[noreturn]] void refuse_remotely(std::string_view what, std::string_view remedy);
// Refuses --plain-http and --ca-file, since only a node's operator says how it reaches registries.
void refuse_registry_options(const Args& args);

// Call this in a command that removes VMs without naming them. It is refused if the caller names both a
// server and a state directory that exists, since it may have been meant for either.
void refuse_if_target_is_unclear(const Args& args, std::string_view what);

}  // namespace aenv::cli
