#pragma once

#include <cstdint>
#include <vector>

namespace aenv::layer {

struct ByteRange {
  uint64_t offset_bytes = 0;
  uint64_t length_bytes = 0;

  [[nodiscard]] uint64_t end_bytes() const { return offset_bytes + length_bytes; }
  bool operator==(const ByteRange&) const = default;
};

// Returns the bytes that `ranges` cover, as sorted ranges that neither overlap nor touch.
std::vector<ByteRange> coalesce(std::vector<ByteRange> ranges);

// The parts of `range` that lie in `coalesced`.
std::vector<ByteRange> intersect(const std::vector<ByteRange>& coalesced, ByteRange range);

uint64_t total_length(const std::vector<ByteRange>& ranges);

}  // namespace aenv::layer
