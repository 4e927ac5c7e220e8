#include "subcommands.h"

namespace aenv::vm_command {

std::vector<cli::Command> sync_commands() { return {}; }

}  // namespace aenv::vm_command
