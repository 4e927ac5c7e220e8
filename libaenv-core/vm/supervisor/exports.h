#pragma once

#include <functional>

#include "storage/block/client.h"
#include "vm/model/launch_plan.h"
#include "vm/model/record.h"
#include "vmm/driver/vmm.h"

namespace aenv::vm {

// A VM's disks and shared memory, which the block daemon serves for as long as this object lives.
class Exports {
 public:
  Exports(const store::Store& store, VmFolder folder);
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  // Exports each disk with a new upper, and fills in the disks' sizes in the checkpoint.
  std::vector<vmm::Disk> add_disks(Checkpoint& checkpoint, std::map<std::string, std::string>& runtime);
  vmm::Restore add_memory(const Checkpoint& checkpoint, const LaunchPlan& plan,
                          std::map<std::string, std::string>& runtime);
  [[nodiscard]] block::Watch watch() const { return client_.watch(holder_); }

  // Discards what the guest has deleted on one disk; see trim_running_disk.
  void trim(size_t slot, const std::function<UniqueFd()>& connect_agent) const;

  // Every VMM flushes its disks as it stops, and the guest stays stopped until that is done. This makes
  // durable what has been written so far, while the guest still runs, so that little is left to flush during
  // the pause.
  void flush_ahead() const;

  // These seal the uppers, in three steps: before the guest is stopped, while it is stopped, and afterwards.
  // `finish_cut` adds the new layers to the checkpoint. A cut cannot be taken back, so call `finish_cut` even
  // if an earlier step has failed. If `finish_cut` itself fails, call it again before the next cut.
  void prepare_cut(const std::string& created_by);
  void cut();
  void finish_cut(Checkpoint& checkpoint);

  // Replaces the sealed layers under a running disk with others that have the same content.
  void rebase(size_t slot, const Chain& layers) const;

 private:
  struct Disk {
    std::string export_id;
    std::optional<Path> device;
    SealedLayer next_layer;
    bool cut_begun = false;
    std::optional<block::PendingRestack> pending;
  };

  const block::Client client_;
  const ProcessId holder_ = ProcessId::self();
  const VmFolder folder_;
  std::vector<Disk> disks_;
};

}  // namespace aenv::vm
