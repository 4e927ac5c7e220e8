#pragma once

#include "build/build.h"
#include "build/step_cache.h"
#include "build/step_output.h"
#include "vm/ops/start.h"

namespace aenv::build {

// What all parts of one build share.
struct BuildState {
  BuildState(const store::Store& store, const store::Settings& settings, const Spec& spec,
             const Options& options, Observer& observer, Progress& progress);

  // Reports the next step.
  void announce(const std::string& title, bool cached);
  // Returns the spec for a cold boot of the image on the machine that the build asks for, but without the
  // extra drives.
  [[nodiscard]] vm::VmSpec boot_options(const store::Entry& image) const;

  const store::Store& store;
  const store::Settings& settings;
  const Spec& spec;
  const Options& options;
  Observer& observer;
  Progress& progress;
  store::Workspace workspace;
  StepCache cache;
  StepOutput output;
  vm::Shape shape;              // the spec's, with the size that the build inherits from a template
  bool network_failed = false;  // a VM that should have had a network booted without one
  size_t total_steps = 0;
  std::vector<StepReport> reports;
};

}  // namespace aenv::build
