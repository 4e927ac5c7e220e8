#include "storage/layer/merge.h"

#include "storage/layer/writer.h"

namespace aenv::layer {

void merge(const Stack& stack, int fd, const std::string& name, Progress& progress,
           std::function<void(ByteView)> on_bytes) {
  constexpr Sector kStep = Sector::floor(kMiB);
  const std::vector<Extent> extents = stack.extents();
  Sector total;
  for (const Extent& extent : extents) {
    if (!extent.zeroed) total += extent.length;
  }
  progress.begin("merging", total.bytes(), Progress::Unit::kBytes);

  // The result has no UUID, because some readers assume that layers with the same UUID have the same index.
  LayerWriter writer(fd, name,
                     {.virtual_size_bytes = stack.size_bytes(),
                      .parent_uuid = stack.layers().empty() ? Uuid() : stack.layers()[0].header().parent_uuid,
                      .on_bytes = std::move(on_bytes)});
  std::vector<std::byte> buffer(kStep.bytes());
  for (const Extent& extent : extents) {
    if (extent.zeroed) {
      writer.zero(extent.offset.bytes(), extent.length.bytes());
      continue;
    }
    for (Sector at = extent.offset; at < extent.end(); at += kStep) {
      const Extent part = extent.clipped(at, at + kStep);
      const MutableBytes data = MutableBytes(buffer).first(part.length.bytes());
      stack.layers()[part.layer].source().read(part.file_offset.bytes(), data);
      writer.write(part.offset.bytes(), data);
      progress.advance(data.size());
    }
  }
  writer.seal();
}

}  // namespace aenv::layer
