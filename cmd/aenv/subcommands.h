#pragma once

#include "cli/command.h"

namespace aenv::top {

cli::Command run_command();
cli::Command auth_command();

}  // namespace aenv::top
