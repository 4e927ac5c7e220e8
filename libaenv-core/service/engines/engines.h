#pragma once

// Pulling and building in this process. See Engines in local_service.h.

#include "build/build.h"
#include "service/local_service.h"

namespace aenv::service {

store::RecordId pull_image(LocalService& service, store::Workspace& workspace, const PullRequest& request,
                           Progress& progress);

// Waits until no other build of this name runs and the build is admitted. Then it builds, publishes the
// result, and points the template's and the image's names at it.
build::Result build_template(LocalService& service, const build::Spec& spec, const build::Options& options,
                             build::Tree& context, build::Observer& observer, Progress& progress);

// Throws unless the host has room for one VM of a build. No room is reserved, since admission counts the
// build's VMs like any others once they run.
void check_room_for_build(LocalService& service, const vm::Shape& shape);
// Does only the building step of build_template. The caller must have been admitted already, and publishes
// the result itself.
build::Result run_admitted_build(LocalService& service, const build::Spec& spec,
                                 const build::Options& options, build::Tree& context,
                                 build::Observer& observer, Progress& progress);

constexpr Engines kAllEngines{pull_image, build_template};

}  // namespace aenv::service
