#pragma once

#include "build/recipe.h"

namespace aenv::build {

// `bytes` is the file's raw content, not yet decoded. Every error is kDamaged, and begins "FILE line N: ".
Recipe parse_dockerfile(std::string_view bytes, std::string_view file_name);

}  // namespace aenv::build
