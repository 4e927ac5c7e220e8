#include "image/ext4/layer_device.h"

#include "image/ext4/scratch_file.h"

namespace aenv::image {
namespace {

constexpr size_t kMaxBlocksInMemory = 16 * kMiB / kBlockBytes;
// A run of zero blocks that is shorter than this and is followed by data is stored as data. Recording it as
// zeros would cost two more entries in the layer's index, which every reader holds in memory.
constexpr uint64_t kMinZeroedBlocks = 32;

}  // namespace

LayerDevice::LayerDevice(const layer::Stack& below, layer::LayerWriter& writer, Path scratch_folder)
    : below_(below), writer_(writer), scratch_folder_(std::move(scratch_folder)) {}

void LayerDevice::read(uint64_t offset_bytes, MutableBytes buffer) {
  while (!buffer.empty()) {
    const size_t within = offset_bytes % kBlockBytes;
    const MutableBytes part = buffer.first(std::min(buffer.size(), kBlockBytes - within));
    if (const auto held = held_.find(offset_bytes / kBlockBytes); held != held_.end()) {
      read_held(held->second, within, part);
    } else {
      writer_.read(offset_bytes, part, &below_);
    }
    offset_bytes += part.size();
    buffer = buffer.subspan(part.size());
  }
}

void LayerDevice::write(uint64_t offset_bytes, ByteView bytes) {
  while (!bytes.empty()) {
    const size_t within = offset_bytes % kBlockBytes;
    const size_t count = std::min(bytes.size(), kBlockBytes - within);
    std::memcpy(&hold(offset_bytes / kBlockBytes, count < kBlockBytes)[within], bytes.data(), count);
    offset_bytes += count;
    bytes = bytes.subspan(count);
  }
}

void LayerDevice::write_content(uint64_t first_block, ByteView blocks) {
  if (first_block != zeros_end_block_) write_zeros(false);
  const size_t count = blocks.size() / kBlockBytes;
  const auto is_zero = [&](size_t index) {
    return all_zero(blocks.subspan(index * kBlockBytes, kBlockBytes));
  };
  for (size_t start = 0, end = 0; start < count; start = end) {
    const bool zeros = is_zero(start);
    while (++end < count && is_zero(end) == zeros) {
    }
    if (zeros) {
      zero_blocks_ += end - start;
    } else {
      write_zeros(true);
      writer_.write((first_block + start) * kBlockBytes,
                    blocks.subspan(start * kBlockBytes, (end - start) * kBlockBytes));
    }
    zeros_end_block_ = first_block + end;
  }
}

void LayerDevice::write_zeros(bool data_follows) {
  static constexpr Block kZeros{};
  const uint64_t count = std::exchange(zero_blocks_, 0);
  if (!data_follows || count >= kMinZeroedBlocks)
    return writer_.zero((zeros_end_block_ - count) * kBlockBytes, count * kBlockBytes);
  for (uint64_t block = zeros_end_block_ - count; block < zeros_end_block_; ++block)
    writer_.write(block * kBlockBytes, kZeros);
}

void LayerDevice::zero(uint64_t first_block, uint64_t count) {
  write_zeros(false);
  writer_.zero(first_block * kBlockBytes, count * kBlockBytes);
}

void LayerDevice::forget(uint64_t first_block, uint64_t count) {
  held_.erase(held_.lower_bound(first_block), held_.lower_bound(first_block + count));
}

void LayerDevice::finish() {
  write_zeros(false);
  Block content;
  Block previous;
  for (const auto& [block, held] : held_) {
    read_held(held, 0, content);
    writer_.read(block * kBlockBytes, previous, &below_);
    if (std::memcmp(content.data(), previous.data(), kBlockBytes) != 0)
      writer_.write_sparse(block * kBlockBytes, content);
  }
}

void LayerDevice::read_held(const HeldBlock& held, size_t within, MutableBytes buffer) const {
  if (held.memory) {
    std::memcpy(buffer.data(), &(*held.memory)[within], buffer.size());
  } else {
    pread_exact(spill_.get(), buffer, held.spill_offset.value() + within, kScratchFileName);
  }
}

LayerDevice::Block& LayerDevice::hold(uint64_t block, bool keep_content) {
  if (const auto held = held_.find(block); held != held_.end() && held->second.memory)
    return *held->second.memory;
  if (in_memory_.size() == kMaxBlocksInMemory) spill();
  auto memory = std::make_unique_for_overwrite<Block>();
  if (keep_content) read(block * kBlockBytes, *memory);
  in_memory_.push_back(block);
  return *(held_[block].memory = std::move(memory));
}

void LayerDevice::spill() {
  if (!spill_) spill_ = open_scratch_file(scratch_folder_);
  for (const uint64_t block : in_memory_) {
    const auto found = held_.find(block);
    if (found == held_.end() || !found->second.memory) continue;
    HeldBlock& held = found->second;
    if (!held.spill_offset) held.spill_offset = std::exchange(spill_bytes_, spill_bytes_ + kBlockBytes);
    pwrite_all(spill_.get(), *held.memory, *held.spill_offset, kScratchFileName);
    held.memory.reset();
  }
  in_memory_.clear();
}

}  // namespace aenv::image
