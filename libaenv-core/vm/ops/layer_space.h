#pragma once

#include <functional>
#include <optional>

#include "base/disk_reserve.h"
#include "storage/store/store.h"

namespace aenv::vm {

// The setting `disk-reserve`, or its default if the settings cannot be read: a mistake in them must not keep
// a running VM from being saved.
DiskReserve disk_reserve_of(const store::Store& store);

// Keeps one new layer, whose size a guest decides, from taking the last of the host's disk. Snapshots and
// pauses are what the reserve is for, so the layer may use three quarters of the reserve. If less than the
// reserve was free to begin with, the layer may use three quarters of what was free.
class LayerSpaceLimit {
 public:
  // `fd` is the layer's file, and is borrowed.
  LayerSpaceLimit(const store::Store& store, int fd);
  LayerSpaceLimit(std::function<DiskSpace()> measure, std::function<DiskReserve()> load_reserve)
      : measure_(std::move(measure)), load_reserve_(std::move(load_reserve)) {}

  // Call this before each write. Throws ENOSPC.
  void take(uint64_t size_bytes);

 private:
  std::function<DiskSpace()> measure_;
  std::function<DiskReserve()> load_reserve_;  // called only once space is short
  uint64_t unmeasured_bytes_ = 0;
  std::optional<uint64_t> first_free_bytes_;
  std::optional<DiskReserve> reserve_;
};

}  // namespace aenv::vm
