#pragma once

#include "build/scope.h"

namespace aenv::build {

// Carries out an instruction that changes nothing but the image's settings.
void apply_metadata(const Scope& scope, ImageSettings& settings);

// The paths of a VOLUME, as they were written.
std::vector<std::string> read_volumes(const Scope& scope);

}  // namespace aenv::build
