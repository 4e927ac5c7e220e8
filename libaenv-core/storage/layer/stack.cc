#include "storage/layer/stack.h"

#include "base/error.h"

namespace aenv::layer {
namespace {

std::vector<Extent> extents_at(const Layer& layer, size_t position) {
  std::vector<Extent> extents;
  extents.reserve(layer.extents().size());
  for (Extent extent : layer.extents()) {
    extent.layer = static_cast<uint32_t>(position);
    if (!extents.empty() && extents.back().continues_into(extent)) {
      extents.back().length += extent.length;
    } else {
      extents.push_back(extent);
    }
  }
  return extents;
}

// Merges each half first, so that each extent is copied only log(depth) times.
std::vector<Extent> merge_range(const std::vector<Layer>& layers, size_t first, size_t end) {
  if (first == end) return {};
  if (end - first == 1) return extents_at(layers[first], first);
  const size_t middle = first + (end - first) / 2;
  return overlay(merge_range(layers, first, middle), merge_range(layers, middle, end));
}

}  // namespace

void check_depth(size_t layer_count) {
  if (layer_count > kMaxLayers) {
    fail(ErrorCode::kDamaged, "a stack of {} layers is deeper than the limit of {}; merge some of them",
         layer_count, kMaxLayers);
  }
}

Stack::Stack(std::vector<Layer> layers, std::vector<Extent> merged)
    : layers_(std::move(layers)), index_(std::move(merged)) {
  check_depth(layers_.size());
  for (const Layer& layer : layers_) {
    if (layer.virtual_size_bytes() != 0) size_bytes_ = layer.virtual_size_bytes();
  }
}

Stack::Stack(std::vector<Layer> bottom_first) {
  std::vector<Extent> merged = merge_range(bottom_first, 0, bottom_first.size());
  *this = Stack(std::move(bottom_first), std::move(merged));
}

Stack Stack::open(const std::vector<Path>& bottom_first) {
  check_depth(bottom_first.size());
  std::vector<Layer> layers;
  layers.reserve(bottom_first.size());
  for (const Path& path : bottom_first) layers.push_back(Layer::open(path));
  return Stack(std::move(layers));
}

Stack Stack::with(Layer top) const {
  std::vector<Extent> merged = overlay(index_.all(), extents_at(top, layers_.size()));
  std::vector<Layer> layers = layers_;
  layers.push_back(std::move(top));
  return {std::move(layers), std::move(merged)};
}

std::vector<Extent> Stack::extents() const {
  const Sector end = Sector::ceil(size_bytes_ != 0 ? size_bytes_ : kMaxDiskBytes);
  std::vector<Extent> extents;
  extents.reserve(index_.all().size());
  index_.for_each(Sector(), end,
                  [&](const Extent& extent) { extents.push_back(extent.clipped(Sector(), end)); });
  return extents;
}

void Stack::read(uint64_t offset_bytes, MutableBytes buffer) const {
  check_range(offset_bytes, buffer.size(), size_bytes_);
  read_padded(offset_bytes, buffer);
}

void Stack::read_padded(uint64_t offset_bytes, MutableBytes buffer) const {
  for_each_run(index_, offset_bytes, buffer.size(), [&](const ByteRun& run) {
    const MutableBytes part = buffer.subspan(run.offset_bytes - offset_bytes, run.length_bytes);
    if (run.has_data()) {
      layers_[run.extent->layer].source().read(run.file_offset_bytes(), part);
    } else {
      std::memset(part.data(), 0, part.size());
    }
  });
}

}  // namespace aenv::layer
