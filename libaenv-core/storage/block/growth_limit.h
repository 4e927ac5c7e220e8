#pragma once

#include <functional>

#include "base/disk_reserve.h"

namespace aenv::block {

// Decides whether one writable disk may take more of the host's space. Not thread-safe.
//
// Any disk may grow until the host's free space is down to the reserve (the setting `disk-reserve`). The
// first half of the reserve is then kept for disks that hold little data: a disk may grow only while it holds
// no more than what is left of that half. So the guest that filled the host is stopped first, and the other
// guests keep running. Beyond that limit, each disk has a small allowance. The allowance is a fraction of the
// space that is still free, so some space remains however many disks there are.
class GrowthLimit {
 public:
  explicit GrowthLimit(DiskReserve reserve = {}) : reserve_(reserve) {}

  // Throws ENOSPC unless a disk with `held_bytes` in its upper may grow by `growth_bytes`. `measure` gives
  // the host's free space, and most calls do not need to call it.
  void take(uint64_t held_bytes, uint64_t growth_bytes, const std::function<DiskSpace()>& measure);
  // Notes that the disk has returned space to the host.
  void give_back(uint64_t size_bytes);

 private:
  DiskReserve reserve_;
  uint64_t credit_bytes_ = 0;  // how much the disk may grow before free space is measured again
  // How much of its allowance the disk has used since the host's free space was last above the reserve.
  uint64_t taken_bytes_ = 0;
};

}  // namespace aenv::block
