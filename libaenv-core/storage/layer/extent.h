#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "storage/layer/sector.h"

namespace aenv::layer {

// A run of the virtual disk that a layer maps.
struct Extent {
  Sector offset;
  Sector length;
  Sector file_offset;   // in the layer's LSMT file; meaningless when zeroed
  bool zeroed = false;  // reads as zeros, hides lower layers and owns no data
  uint32_t layer = 0;   // the owning layer's position in a stack; 0 is the bottom

  [[nodiscard]] Sector end() const { return offset + length; }
  // Returns the part of this extent that lies in [from, to). The extent must overlap that range.
  [[nodiscard]] Extent clipped(Sector from, Sector to) const {
    from = std::max(from, offset);
    to = std::min(to, end());
    return {from, to - from, zeroed ? file_offset : file_offset + (from - offset), zeroed, layer};
  }
  // Whether this extent and `next` could be merged into one extent.
  [[nodiscard]] bool continues_into(const Extent& next) const {
    return end() == next.offset && layer == next.layer && zeroed == next.zeroed &&
           (zeroed || file_offset + length == next.file_offset);
  }

  bool operator==(const Extent&) const = default;
};

// The extents that are visible when `upper` lies over `lower`. All three lists are sorted and have no
// overlaps.
std::vector<Extent> overlay(std::span<const Extent> lower, std::span<const Extent> upper);

// The extents of a layer that is being written. A later extent replaces what it overlaps. Not thread-safe.
class ExtentMap {
 public:
  void insert(const Extent& extent);

  [[nodiscard]] size_t size() const { return by_end_.size(); }
  [[nodiscard]] std::vector<Extent> to_vector() const;

  // Calls `visit(const Extent&)` in order for each extent that overlaps [from, to). The extents are not
  // clipped to that range.
  template <typename Visit>
  void for_each(Sector from, Sector to, Visit&& visit) const {
    for (auto at = by_end_.upper_bound(from); at != by_end_.end() && at->second.offset < to; ++at) {
      visit(at->second);
    }
  }

 private:
  std::map<Sector, Extent> by_end_;
};

// A run of bytes within a read.
struct ByteRun {
  uint64_t offset_bytes;
  uint64_t length_bytes;
  const Extent* extent;  // null where nothing is mapped

  [[nodiscard]] bool has_data() const { return extent != nullptr && !extent->zeroed; }
  [[nodiscard]] uint64_t file_offset_bytes() const {
    return extent->file_offset.bytes() + (offset_bytes - extent->offset.bytes());
  }
};

// Cuts a range of bytes at the edges of the extents that `index.for_each` gives, and calls
// `visit(const ByteRun&)` for every part in order.
template <typename Index, typename Visit>
void for_each_run(const Index& index, uint64_t offset_bytes, uint64_t length_bytes, Visit&& visit) {
  if (length_bytes == 0) return;
  const uint64_t end = offset_bytes + length_bytes;
  uint64_t at = offset_bytes;
  index.for_each(Sector::floor(at), Sector::ceil(end), [&](const Extent& extent) {
    const uint64_t from = std::max(at, extent.offset.bytes());
    const uint64_t to = std::min(end, extent.end().bytes());
    if (at < from) visit(ByteRun{at, from - at, nullptr});
    visit(ByteRun{from, to - from, &extent});
    at = to;
  });
  if (at < end) visit(ByteRun{at, end - at, nullptr});
}

// A searchable list of extents that no longer change. The disk is divided into equal slices, and a table
// gives each slice's first extent. So a lookup searches only a few extents, and costs about the same however
// many extents there are.
class ExtentIndex {
 public:
  ExtentIndex() = default;
  // `extents` must be sorted, and must not overlap.
  explicit ExtentIndex(std::vector<Extent> extents);

  [[nodiscard]] std::span<const Extent> all() const { return extents_; }

  // As ExtentMap::for_each.
  template <typename Visit>
  void for_each(Sector from, Sector to, Visit&& visit) const {
    for (size_t i = first_ending_after(from); i < extents_.size() && extents_[i].offset < to; ++i) {
      visit(extents_[i]);
    }
  }

 private:
  [[nodiscard]] size_t first_ending_after(Sector sector) const;

  std::vector<Extent> extents_;
  // For each slice, the position of the first extent that ends after the slice begins. A last element holds
  // the number of extents.
  std::vector<uint32_t> slice_starts_;
  unsigned slice_shift_ = 0;
};

}  // namespace aenv::layer
