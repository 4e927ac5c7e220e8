#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "base/disk_reserve.h"

namespace aenv {

// Stops a long write to one file when the disk's free space reaches its reserve. Other processes write too,
// so this measures the disk again after every few mebibytes.
class ReserveGuard {
 public:
  ReserveGuard(DiskReserve reserve, int fd) : reserve_(reserve), fd_(fd) {}

  // Call this before each write. It throws as DiskReserve::check does.
  void admit(uint64_t size_bytes) {
    if (size_bytes > allowed_bytes_) {
      const DiskSpace space = DiskSpace::of(fd_);
      reserve_.check(space, size_bytes);
      allowed_bytes_ = std::clamp(kStepBytes, size_bytes, reserve_.room_bytes(space));
    }
    allowed_bytes_ -= size_bytes;
  }

 private:
  static constexpr uint64_t kStepBytes = 4 * kMiB;

  DiskReserve reserve_;
  int fd_;
  uint64_t allowed_bytes_ = 0;
};

}  // namespace aenv
