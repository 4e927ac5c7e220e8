#pragma once

#include "base/mapping.h"
#include "vmm/driver/vmm.h"
#include "vmm/qemu/process_memory.h"

// How a snapshot gets its memory from QEMU. With write tracking, the host's kernel says which pages were
// written since it was last asked. They are copied in rounds while the guest runs, and the last few are held
// in memory while it is stopped. Without tracking, every page that the guest ever wrote is compared with the
// last snapshot while the guest is stopped.
namespace aenv::vmm {

// Gets a guest's changed pages into a layer, with as little as possible done while the guest is stopped. The
// steps are those of a snapshot in Vmm.
class MemoryCopier {
 public:
  struct Options {
    // Direct I/O pins a page when it begins and fills it later, unseen by write tracking. If the VMM uses
    // direct I/O, this must be false, and no page is copied until the guest is stopped and drained.
    bool may_copy_ahead = true;
    // KVM faults in a page that is not cached as if for writing, although the guest may only read it. Pages
    // that are copied while the guest runs are then compared with the last snapshot, so that the layer leaves
    // out the pages that were only read.
    bool counts_reads_as_writes = false;
  };

  MemoryCopier(ProcessMemory memory, Options options) : memory_(std::move(memory)), options_(options) {}

  void copy_ahead(const MemoryTarget& target);
  void save(const MemoryTarget& target);
  void collect(const MemoryTarget& target);
  void confirm() { unconfirmed_.clear(); }

  [[nodiscard]] bool tracking() const { return memory_.tracking(); }

 private:
  PageSet take_written();
  void copy_first(const PageSet& pages, const MemoryTarget& target) const;
  void copy(const PageSet& pages, layer::LayerWriter& layer) const;
  void copy_differing(const PageSet& pages, const MemoryTarget& target) const;

  ProcessMemory memory_;
  Options options_;
  // The pages changed since the last confirmed snapshot. The kernel tells us of each change only once.
  PageSet unconfirmed_;
  // The pages that were read while the guest was stopped, and are not yet in the layer.
  PageSet held_pages_;
  Mapping held_bytes_;
};

}  // namespace aenv::vmm
