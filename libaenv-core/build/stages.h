#pragma once

#include "build/plan.h"
#include "build/site.h"

namespace aenv::build {

// Takes each step from the cache, or else runs it. Returns the resulting image of each stage, with its layers
// published and leased. Each image's ID is still that of its base.
std::vector<store::Entry> run_stages(Site& site, const Plan& plan, Tree* context);

}  // namespace aenv::build
