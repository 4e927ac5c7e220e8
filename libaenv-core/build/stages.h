#pragma once

#include "build/build_state.h"
#include "build/plan.h"

namespace aenv::build {

// Takes each step from the cache, or else runs it. Returns the resulting image of each stage, with its layers
// published and leased. Each image's ID is still that of its base.
std::vector<store::Entry> run_stages(BuildState& state, const Plan& plan, Tree* context);

}  // namespace aenv::build
