#pragma once

#include "cli/command.h"
#include "matrix/job.h"

// Lets each cell choose its source, size and services, through "${VARIABLE}" on the command line.
namespace aenv::forks {

// Throws kUsage if a cell lacks a variable that the command line uses.
void check_variables_in_options(const cli::Args& args, const std::vector<matrix::Cell>& cells);

// Gives the job one launch for each distinct choice of its cells. Each name of a source is resolved once.
void plan_launches(const cli::Args& args, matrix::Job& job);

}  // namespace aenv::forks
