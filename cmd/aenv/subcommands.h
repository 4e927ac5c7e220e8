#pragma once

#include "cli/command.h"

namespace aenv::top {

cli::Command run_command();
// Gives the service the function with which `aenv run` pulls an image.
extern const service::Engines kRunEngines;
cli::Command auth_command();

}  // namespace aenv::top
