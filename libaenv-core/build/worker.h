#pragma once

#include <span>

#include "build/build_state.h"
#include "build/mode_change.h"
#include "build/selection.h"
#include "guest/init/build_jobs.h"

namespace aenv::build {

// The guest folder where a worker keeps the files of bind and cache mounts. It is on a separate disk, which
// is discarded with the worker.
constexpr std::string_view kScratchFolder = "/dev/.aenv-build";

// The VM in which steps run. Only its disk is captured, never its memory. The destructor removes the VM
// unless `keep` was called.
class Worker {
 public:
  // Boots the image's disk. The image's record need not have been published.
  Worker(BuildState& state, const store::Entry& image, bool with_scratch);

  [[nodiscard]] const vm::VmId& id() const { return id_; }
  void keep() { vms_.keep(); }

  // Whether the VM has a network.
  [[nodiscard]] bool is_online() const;

  // These three run a job in the guest, and throw if it fails. `run` returns the command's network denials,
  // as `describe_denials` words them.
  std::string run(const guest::StepRequest& request);
  void place(guest::PlaceRequest request, std::span<const Item> items, const ModeChange& chmod = {});
  void make_folder(const guest::PlaceRequest& request);

  // Publishes as a layer what was written to the disk since the last call, or since the boot. Throws if the
  // layer contains a secret that may not be stored. After one call has failed, every later call fails too,
  // since its layer would depend on the missing layer.
  Digest seal(const std::string& title);

 private:
  // `write_input` is called with a descriptor that leads to the job's stdin.
  void run_place_job(const guest::PlaceRequest& request, const std::function<void(int)>& write_input);
  void run_job(const std::string& job);

  BuildState& state_;
  vm::NewVms vms_;
  vm::VmId id_;
  size_t layers_;
  bool lost_a_layer_ = false;
};

}  // namespace aenv::build
