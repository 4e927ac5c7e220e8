#pragma once

#include "build/build_state.h"
#include "build/image_settings.h"

// The end of a build: a fresh boot, the start command, the ready check and the snapshot.
namespace aenv::build {

// A StartCommand whose commands have been turned into argv lists.
struct ServicePlan {
  std::vector<std::string> start;
  std::vector<std::string> ready;
  std::optional<Milliseconds> attempt_timeout;  // of each run of `ready`
};
ServicePlan plan_service(const StartCommand& service, const ImageSettings& settings);

// Returns a leased snapshot. It comes from the cache if one was made before from the same image, service and
// machine.
store::RecordId make_snapshot(BuildState& state, const store::Entry& image, const ServicePlan& service);

}  // namespace aenv::build
