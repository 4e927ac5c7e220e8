#pragma once

#include "base/secret.h"
#include "cli/command.h"

// The option --secret of the commands that run a command in a guest.
namespace aenv::cli {

std::vector<Option> secret_options();

// Reads the secrets that the options describe, and warns of any that is too short to be masked.
Secrets parse_secrets(const Args& args);

}  // namespace aenv::cli
