#pragma once

#include "matrix/clone.h"
#include "matrix/job.h"

// Takes files out of a clone whose command has ended. A relative path starts at `working_dir`. What the guest
// cannot supply becomes a note of the result. Any other failure is thrown.
namespace aenv::matrix {

// Copies what the job collects into `folder`, with secrets masked.
void collect_files(Clone& clone, const Job& job, const Path& working_dir, const Path& folder,
                   const std::stop_token& stop, CellResult& result);

// Adds the test cases of the command's own reports to the result.
void import_test_cases(Clone& clone, const Job& job, const Path& working_dir, const std::stop_token& stop,
                       CellResult& result);

}  // namespace aenv::matrix
