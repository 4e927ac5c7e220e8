#pragma once

#include <functional>

#include "storage/block/client.h"
#include "vm/model/launch_plan.h"
#include "vm/model/record.h"
#include "vmm/vmm.h"

namespace aenv::vm {

// A VM's disks and shared memory, which the block daemon serves for as long as this object lives.
class Exports {
 public:
  Exports(const store::Store& store, VmFolder folder);
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  // Each with a new upper. Fills in their sizes.
  std::vector<vmm::Disk> add_disks(Checkpoint& checkpoint, std::map<std::string, std::string>& runtime);
  vmm::Restore add_memory(const Checkpoint& checkpoint, const LaunchPlan& plan,
                          std::map<std::string, std::string>& runtime);
  [[nodiscard]] block::Watch watch() const { return client_.watch(holder_); }

  // As trim_running_disk.
  void trim(size_t slot, const std::function<UniqueFd()>& connect_agent) const;

  // Every VMM flushes its disks as it stops, and the guest stays stopped until that is done. This makes
  // durable what has been written so far, while the guest still runs, so that little is left.
  void flush_ahead() const;

  // Sealing the uppers, in three steps: before the guest is stopped, while it is, and after. The last adds
  // the new layers to the checkpoint. Call it whatever has failed, and again before the next cut if it has
  // failed itself: a cut cannot be taken back.
  void prepare_cut(const std::string& created_by);
  void cut();
  void finish_cut(Checkpoint& checkpoint);

  // Puts layers that read the same under a running disk.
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
