#pragma once

#include "matrix/value.h"

namespace aenv::matrix {

// Converts a part of a YAML file to a Value, and works out each "${{ ... }}" in it as GitHub Actions would.
// Throws kDamaged, with the line, for an expression that is wrong, or whose result depends on a context that
// only GitHub has, such as `github` or `needs`.
Value resolve_expressions(const yaml::Node& node);

}  // namespace aenv::matrix
