#pragma once

#include "build/build_state.h"
#include "build/plan.h"

// The parts of a build that are the same for a command on this host and for a server's client. The two differ
// only in where they find files and bases, and in how they give names.
namespace aenv::build {

void check_names(const Spec& spec, const Options& options);

// The lock file that keeps two builds of one name from running at once. The second build then finds the first
// one's work in the cache, and the name never moves back to an older build.
Path name_lock_path(const store::Store& store, const std::string& name);

// Plans the build. `find_base` is called only once for each base.
Plan plan_build(BuildState& state, Tree* context, const decltype(PlanInput::find_base)& find_base);

// Runs the plan, and publishes the image and, if the options ask for it, the snapshot. Both records are
// leased, and have no name yet.
Result run_plan(BuildState& state, const Plan& plan, Tree* context);

}  // namespace aenv::build
