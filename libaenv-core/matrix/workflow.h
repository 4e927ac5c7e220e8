#pragma once

#include <optional>

#include "base/progress.h"
#include "matrix/cells.h"

namespace aenv::matrix {

struct Matrix {
  std::string job;  // the job's ID, if the file is a workflow
  std::vector<Cell> cells;
};

// Reads a file that is either a matrix, perhaps under "strategy:" or "matrix:", or a whole GitHub workflow.
// `job` is the ID or the name of a workflow's job. It is needed only if several jobs have a matrix. A job
// without a matrix has one cell, with no variables.
Matrix read_matrix(const yaml::Node& document, const std::optional<std::string>& job, Progress& progress);

}  // namespace aenv::matrix
