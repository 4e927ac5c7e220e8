#pragma once

#include <optional>
#include <string>
#include <vector>

namespace aenv::http {

// The parts of a path that matched each "*" of a pattern, decoded.
using Parameters = std::vector<std::string>;

// Matches a path against a pattern, in which each "*" stands for one piece. `pieces` are the parts of the
// path between its slashes.
std::optional<Parameters> match(std::string_view pattern, const std::vector<std::string_view>& pieces);

}  // namespace aenv::http
