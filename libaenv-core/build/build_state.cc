#include "build/build_state.h"

namespace aenv::build {

BuildState::BuildState(const store::Store& store, const store::Settings& settings, const Spec& spec,
                       const Options& options, Observer& observer, Progress& progress)
    : store(store),
      settings(settings),
      spec(spec),
      options(options),
      observer(observer),
      progress(progress),
      workspace(store),
      cache(workspace, options.max_age),
      output(observer, options.secrets),
      shape(spec.machine.shape) {}

void BuildState::announce(const std::string& title, bool cached) {
  reports.push_back({reports.size() + 1, total_steps, title, cached});
  observer.step(reports.back());
}

vm::VmSpec BuildState::boot_options(const store::Entry& image) const {
  const vm::VmSpec& machine = spec.machine;
  return {.labels = {{"aenv-build", spec.name}},
          .shape = shape,
          .cold = true,
          .disk_size_bytes = std::max(machine.disk_size_bytes.value_or(0), image.record.disk_size_bytes),
          .network = machine.network};
}

}  // namespace aenv::build
