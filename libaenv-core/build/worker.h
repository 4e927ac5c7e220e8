#pragma once

#include <span>

#include "build/mode_change.h"
#include "build/selection.h"
#include "build/site.h"
#include "guest/init/build_jobs.h"

namespace aenv::build {

// Where a worker keeps the files of bind and cache mounts. It is a disk of its own, which is thrown away.
constexpr std::string_view kScratchFolder = "/dev/.aenv-build";

// The VM in which steps run. Its memory is never read. It is removed with this object, unless it is kept.
class Worker {
 public:
  // Boots the image's disk. Its record need not have been published.
  Worker(Site& site, const store::Entry& image, bool with_scratch);

  [[nodiscard]] const vm::VmId& id() const { return id_; }
  void keep() { vms_.keep(); }

  // Whether the VM has a network.
  [[nodiscard]] bool is_online() const;

  // These throw if the job fails. `run` returns what `describe_denials` says of the command.
  std::string run(const guest::StepRequest& request);
  void place(guest::PlaceRequest request, std::span<const Item> items, const ModeChange& chmod = {});
  void make_folder(const guest::PlaceRequest& request);

  // Publishes what was written since the last call, or the boot, as a layer. It is refused if it holds a
  // secret. Once a layer has been refused or lost, every later call fails too, since its layer would lie on
  // the missing one.
  Digest seal(const std::string& title);

 private:
  // `write_input` is given the job's stdin.
  void run_place_job(const guest::PlaceRequest& request, const std::function<void(int)>& write_input);
  void run_job(const std::string& job);

  Site& site_;
  vm::NewVms vms_;
  vm::VmId id_;
  size_t layers_;
  bool lost_a_layer_ = false;
};

}  // namespace aenv::build
