#include "storage/layer/discard.h"

#include "storage/layer/writer.h"

namespace aenv::layer {

void copy_discarding(const Layer& layer, std::vector<ByteRange> unused, int fd, const std::string& name) {
  unused = coalesce(std::move(unused));
  const Stack stack({layer});
  LayerWriter writer(fd, name,
                     {.virtual_size_bytes = stack.size_bytes(), .parent_uuid = layer.header().parent_uuid});
  std::vector<std::byte> buffer(kMiB);
  const auto copy = [&](uint64_t from_bytes, uint64_t to_bytes) {
    for (uint64_t at = from_bytes; at < to_bytes; at += kMiB) {
      const MutableBytes data = MutableBytes(buffer).first(std::min(kMiB, to_bytes - at));
      stack.read_padded(at, data);
      writer.write(at, data);
    }
  };
  for (const Extent& extent : stack.extents()) {
    const ByteRange whole{extent.offset.bytes(), extent.length.bytes()};
    uint64_t done_bytes = whole.offset_bytes;
    for (const ByteRange& gap : extent.zeroed ? std::vector{whole} : intersect(unused, whole)) {
      copy(done_bytes, gap.offset_bytes);
      writer.zero(gap.offset_bytes, gap.length_bytes);
      done_bytes = gap.end_bytes();
    }
    copy(done_bytes, whole.end_bytes());
  }
  writer.seal();
}

}  // namespace aenv::layer
