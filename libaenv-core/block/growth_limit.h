#pragma once

#include <functional>

#include "base/disk_reserve.h"

namespace aenv::block {

// Decides whether one writable disk may take more of the host's space. Not thread-safe.
//
// Until the host is down to its reserve, it may. From then on each disk has a small allowance. A guest that
// keeps growing soon uses its own up, while the small writes of the others go on. The allowance is a share of
// what is still free, so any number of disks leave some space.
class GrowthLimit {
 public:
  explicit GrowthLimit(DiskReserve reserve = {}) : reserve_(reserve) {}

  // Throws ENOSPC unless the disk may grow by this much. Most calls do not `measure`.
  void take(uint64_t growth_bytes, const std::function<DiskSpace()>& measure);
  // Notes that the disk has returned space to the host.
  void give_back(uint64_t size_bytes);

 private:
  DiskReserve reserve_;
  uint64_t credit_bytes_ = 0;  // may be taken without measuring again
  uint64_t taken_bytes_ = 0;   // since the host was last above its reserve
};

}  // namespace aenv::block
