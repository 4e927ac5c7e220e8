#pragma once

#include "cli/command.h"

namespace aenv::top {

cli::Command run_command();
// What the service needs for that command.
extern const service::Engines kRunEngines;
cli::Command auth_command();

}  // namespace aenv::top
