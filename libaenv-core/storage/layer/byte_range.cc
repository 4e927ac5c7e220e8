#include "storage/layer/byte_range.h"

#include <algorithm>

namespace aenv::layer {

std::vector<ByteRange> coalesce(std::vector<ByteRange> ranges) {
  std::ranges::sort(ranges, {}, &ByteRange::offset_bytes);
  std::vector<ByteRange> joined;
  for (const ByteRange& range : ranges) {
    if (range.length_bytes == 0) continue;
    if (joined.empty() || joined.back().end_bytes() < range.offset_bytes) joined.push_back(range);
    ByteRange& last = joined.back();
    last.length_bytes = std::max(last.length_bytes, range.end_bytes() - last.offset_bytes);
  }
  return joined;
}

std::vector<ByteRange> intersect(const std::vector<ByteRange>& coalesced, ByteRange range) {
  std::vector<ByteRange> parts;
  auto next = std::ranges::upper_bound(coalesced, range.offset_bytes, {}, &ByteRange::end_bytes);
  for (; next != coalesced.end() && next->offset_bytes < range.end_bytes(); ++next) {
    const uint64_t from = std::max(next->offset_bytes, range.offset_bytes);
    const uint64_t to = std::min(next->end_bytes(), range.end_bytes());
    if (from < to) parts.push_back({from, to - from});
  }
  return parts;
}

uint64_t total_length(const std::vector<ByteRange>& ranges) {
  uint64_t total = 0;
  for (const ByteRange& range : ranges) total += range.length_bytes;
  return total;
}

}  // namespace aenv::layer
