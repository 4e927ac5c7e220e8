#pragma once

#include <vector>

#include "storage/layer/layer.h"

namespace aenv::layer {

constexpr size_t kMaxLayers = 255;

// Sealed layers seen as one disk through one merged index. Immutable, so any thread may read.
class Stack {
 public:
  // A stack with no layers, which is a disk of size 0.
  Stack() = default;
  // Throws kDamaged for more than kMaxLayers layers.
  explicit Stack(std::vector<Layer> bottom_first);
  static Stack open(const std::vector<Path>& bottom_first);

  // This stack with one more layer on top, without merging the others again.
  [[nodiscard]] Stack with(Layer top) const;

  // The virtual size of the highest layer that states one.
  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  // The visible extents in ascending order, clipped to the disk's size if it has one. Extent::layer indexes
  // `layers`.
  [[nodiscard]] std::vector<Extent> extents() const;
  // The visible extents without clipping, for lookups with for_each_run.
  [[nodiscard]] const ExtentIndex& index() const { return index_; }

  // Reads a range of any alignment. Throws kUsage if the range ends past the disk's end.
  void read(uint64_t offset_bytes, MutableBytes buffer) const;
  // Like `read`, for a stack that lies below a larger disk: whatever no layer maps reads as zeros, even past
  // the stack's end.
  void read_padded(uint64_t offset_bytes, MutableBytes buffer) const;

 private:
  Stack(std::vector<Layer> layers, std::vector<Extent> merged);

  std::vector<Layer> layers_;
  ExtentIndex index_;
  uint64_t size_bytes_ = 0;
};

// Throws kDamaged for more than kMaxLayers.
void check_depth(size_t layer_count);

}  // namespace aenv::layer
