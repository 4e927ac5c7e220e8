#pragma once

#include <optional>
#include <span>

#include "base/json_fwd.h"
#include "matrix/result.h"

// The results as JSON, whose fields aenv-fork(1) lists.
namespace aenv::matrix {

Json cell_to_json(const Cell& cell);
// `trouble` is why the run did not finish, if it did not.
Json results_to_json(std::span<const CellResult> results, const std::optional<std::string>& trouble);

}  // namespace aenv::matrix
