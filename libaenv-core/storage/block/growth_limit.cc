#include "storage/block/growth_limit.h"

#include <algorithm>

namespace aenv::block {
namespace {

constexpr uint64_t kShares = 16;
constexpr uint64_t kMaxCreditBytes = 4 * kMiB;
constexpr uint64_t kMaxAllowanceBytes = 64 * kMiB;

}  // namespace

void GrowthLimit::take(uint64_t held_bytes, uint64_t growth_bytes,
                       const std::function<DiskSpace()>& measure) {
  if (growth_bytes <= credit_bytes_) {
    credit_bytes_ -= growth_bytes;
    return;
  }
  const DiskSpace space = measure();
  credit_bytes_ = 0;
  if (const uint64_t room_bytes = reserve_.room_bytes(space); growth_bytes <= room_bytes) {
    credit_bytes_ = std::min((room_bytes - growth_bytes) / kShares, kMaxCreditBytes);
    taken_bytes_ = 0;
    return;
  }
  if (held_bytes + growth_bytes + reserve_.size_bytes(space) / 2 <= space.free_bytes) return;
  if (taken_bytes_ + growth_bytes > std::min(space.free_bytes / kShares, kMaxAllowanceBytes))
    reserve_.check(space, growth_bytes);
  taken_bytes_ += growth_bytes;
}

void GrowthLimit::give_back(uint64_t size_bytes) { taken_bytes_ -= std::min(taken_bytes_, size_bytes); }

}  // namespace aenv::block
