#include "vm/ops/layer_space.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "storage/store/settings.h"

namespace aenv::vm {
namespace {

constexpr uint64_t kMeasureIntervalBytes = kMiB;
constexpr uint64_t kQuarters = 4;

}  // namespace

DiskReserve disk_reserve_of(const store::Store& store) try {
  return DiskReserve::from(store::Settings::load(store));
} catch (const Error&) {
  return {};
}

LayerSpaceLimit::LayerSpaceLimit(const store::Store& store, int fd)
    : LayerSpaceLimit([fd] { return DiskSpace::of(fd); }, [store] { return disk_reserve_of(store); }) {}

void LayerSpaceLimit::take(uint64_t size_bytes) {
  unmeasured_bytes_ += size_bytes;
  if (unmeasured_bytes_ < kMeasureIntervalBytes) return;
  unmeasured_bytes_ = 0;
  const DiskSpace space = measure_();
  if (!first_free_bytes_) first_free_bytes_ = space.free_bytes;
  const uint64_t left_bytes = space.free_bytes - std::min(space.free_bytes, size_bytes);
  if (left_bytes >= *first_free_bytes_ / kQuarters) return;
  if (!reserve_) reserve_ = load_reserve_();
  if (left_bytes >= reserve_->size_bytes(space) / kQuarters) return;
  throw system_error(ENOSPC,
                     fmt::format("writing a layer, with the last {} of disk-reserve kept for other VMs",
                                 format_size(space.free_bytes)));
}

}  // namespace aenv::vm
