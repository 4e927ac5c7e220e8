#pragma once

#include <functional>

#include "base/disk_reserve.h"

namespace aenv::block {

// Decides whether one writable disk may take more of the host's space. Not thread-safe.
//
// Until the host's free space is down to its reserve, any disk may grow. The first half of the reserve is
// then for disks that hold little: a disk may grow until it holds as much as is left of that half. So the
// guest that filled the host is stopped first, and the others go on. Beyond that, each disk has a small
// allowance. The allowance is a share of what is still free, so that any number of disks leave some space.
class GrowthLimit {
 public:
  explicit GrowthLimit(DiskReserve reserve = {}) : reserve_(reserve) {}

  // Throws ENOSPC unless a disk with `held_bytes` in its upper may grow by this much. Most calls do not
  // `measure`.
  void take(uint64_t held_bytes, uint64_t growth_bytes, const std::function<DiskSpace()>& measure);
  // Notes that the disk has returned space to the host.
  void give_back(uint64_t size_bytes);

 private:
  DiskReserve reserve_;
  uint64_t credit_bytes_ = 0;  // may be taken without measuring again
  uint64_t taken_bytes_ = 0;   // of the allowance, since the host was last above its reserve
};

}  // namespace aenv::block
