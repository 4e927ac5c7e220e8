#include "storage/layer/extent.h"

namespace aenv::layer {

std::vector<Extent> overlay(std::span<const Extent> lower, std::span<const Extent> upper) {
  std::vector<Extent> shown;
  shown.reserve(lower.size() + 2 * upper.size());
  auto below = lower.begin();
  Sector covered_to;
  const auto show_lower_until = [&](Sector limit) {
    for (; below != lower.end() && below->offset < limit; ++below) {
      if (below->end() > covered_to && covered_to < limit) shown.push_back(below->clipped(covered_to, limit));
      if (below->end() > limit) break;
    }
  };
  for (const Extent& extent : upper) {
    show_lower_until(extent.offset);
    shown.push_back(extent);
    covered_to = extent.end();
  }
  show_lower_until(Sector(UINT64_MAX));
  return shown;
}

void ExtentMap::insert(const Extent& extent) {
  if (extent.length == Sector()) return;
  auto next = by_end_.upper_bound(extent.offset);
  while (next != by_end_.end() && next->second.offset < extent.end()) {
    const Extent old = next->second;
    if (old.offset < extent.offset) {
      by_end_.emplace_hint(next, extent.offset, old.clipped(old.offset, extent.offset));
    }
    if (old.end() > extent.end()) {
      next->second = old.clipped(extent.end(), old.end());
      break;
    }
    next = by_end_.erase(next);
  }

  Extent joined = extent;
  if (next != by_end_.begin()) {
    if (const auto before = std::prev(next); before->second.continues_into(extent)) {
      joined = before->second;
      joined.length += extent.length;
      by_end_.erase(before);
    }
  }
  if (next != by_end_.end() && joined.continues_into(next->second)) {
    joined.length += next->second.length;
    next->second = joined;
  } else {
    by_end_.emplace_hint(next, joined.end(), joined);
  }
}

std::vector<Extent> ExtentMap::to_vector() const {
  std::vector<Extent> extents;
  extents.reserve(by_end_.size());
  for (const auto& entry : by_end_) extents.push_back(entry.second);
  return extents;
}

ExtentIndex::ExtentIndex(std::vector<Extent> extents) : extents_(std::move(extents)) {
  if (extents_.empty()) return;
  const uint64_t last = extents_.back().end().count() - 1;
  while (last >> slice_shift_ >= 2 * extents_.size()) ++slice_shift_;
  const uint64_t slices = (last >> slice_shift_) + 1;
  slice_starts_.reserve(slices + 1);
  uint32_t first = 0;
  for (uint64_t slice = 0; slice < slices; ++slice) {
    while (extents_[first].end() <= Sector(slice << slice_shift_)) ++first;
    slice_starts_.push_back(first);
  }
  slice_starts_.push_back(static_cast<uint32_t>(extents_.size()));
}

size_t ExtentIndex::first_ending_after(Sector sector) const {
  const uint64_t slice = sector.count() >> slice_shift_;
  if (slice + 1 >= slice_starts_.size()) return extents_.size();
  const auto found = std::partition_point(extents_.begin() + slice_starts_[slice],
                                          extents_.begin() + slice_starts_[slice + 1],
                                          [sector](const Extent& extent) { return extent.end() <= sector; });
  return static_cast<size_t>(found - extents_.begin());
}

}  // namespace aenv::layer
