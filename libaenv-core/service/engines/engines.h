#pragma once

// Pulling and building in this process. See Engines in local_service.h.

#include "build/build.h"
#include "service/local_service.h"

namespace aenv::service {

store::RecordId pull_image(LocalService& service, store::Workspace& workspace, const PullRequest& request,
                           Progress& progress);

// Waits until no other build of this name runs and the build is admitted. Then it builds, publishes the
// result and moves the names.
build::Result build_template(LocalService& service, const build::Spec& spec, const build::Options& options,
                             build::Tree& context, build::Observer& observer, Progress& progress);

// Throws unless the host has room for one VM of a build. No room is held, since the build's VMs count by
// themselves once they run.
void check_room_for_build(LocalService& service, const vm::Shape& shape);
// The middle of build_template, for a caller that has been admitted already, and publishes the result itself.
build::Result run_admitted_build(LocalService& service, const build::Spec& spec,
                                 const build::Options& options, build::Tree& context,
                                 build::Observer& observer, Progress& progress);

constexpr Engines kAllEngines{pull_image, build_template};

}  // namespace aenv::service
