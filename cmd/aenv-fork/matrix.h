#pragma once

#include "cli/command.h"

namespace aenv::forks {

// --matrix, and the options that mean nothing without it.
std::vector<cli::Option> matrix_options();
int run_matrix(const cli::Args& args);

}  // namespace aenv::forks
