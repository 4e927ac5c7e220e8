#pragma once

#include "base/progress.h"
#include "build/tree.h"

namespace aenv::build {

// Like open_context, but reads the ignore rules from the first of these files that exists:
// DOCKERFILE.dockerignore, the folder's .dockerignore, and the folder's .containerignore. `dockerfile` may be
// empty.
std::unique_ptr<Tree> open_build_context(const Path& folder, const Path& dockerfile, const Path& state_folder,
                                         Progress& progress);

}  // namespace aenv::build
