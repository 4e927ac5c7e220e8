#pragma once

#include "build/build_state.h"
#include "build/plan.h"

// The end of a build: a fresh boot, the recipe and the snapshot.
namespace aenv::build {

// Returns a leased template. It comes from the cache if one was made before from the same image, recipe and
// machine.
store::RecordId make_snapshot(BuildState& state, const store::Entry& image, const Plan& plan);

}  // namespace aenv::build
