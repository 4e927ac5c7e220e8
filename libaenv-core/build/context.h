#pragma once

#include "base/progress.h"
#include "build/tree.h"

namespace aenv::build {

// As open_context, with the rules of the first of these that exists: DOCKERFILE.dockerignore, and the
// folder's .dockerignore and .containerignore. `dockerfile` may be empty.
std::unique_ptr<Tree> open_build_context(const Path& folder, const Path& dockerfile, const Path& state_folder,
                                         Progress& progress);

}  // namespace aenv::build
