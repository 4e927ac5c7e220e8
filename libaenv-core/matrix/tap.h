#pragma once

#include <string>

#include "matrix/result.h"

// Formats results in the Test Anything Protocol, version 13. A cell's title and output are escaped, so that
// they cannot be mistaken for a result line.
namespace aenv::matrix {

std::string tap_plan(size_t count);
// `position` counts from 1 among the cells that are run. A failed cell's result includes the end of its log.
std::string tap_result(size_t position, const CellResult& result);
std::string tap_failure_rates(std::span<const CellResult> results);
std::string tap_summary(const Tally& tally);
std::string tap_bail_out(std::string_view reason);

}  // namespace aenv::matrix
