#pragma once

// Reads which blocks of an ext4 filesystem are free. The guest agent and the supervisor need this, and
// libext2fs is too heavy to link into them. So this code parses the disk itself, and knows only the
// superblock, the group descriptors and the block bitmaps.

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "storage/layer/byte_range.h"

namespace aenv::layer {

using ReadDisk = std::function<void(uint64_t offset_bytes, MutableBytes buffer)>;

class Ext4Bitmaps {
 public:
  // Returns nullopt unless the disk holds an ext4 filesystem whose layout this class understands, and which
  // has no recorded errors.
  static std::optional<Ext4Bitmaps> open(ReadDisk read, uint64_t disk_bytes);

  [[nodiscard]] uint32_t block_bytes() const;
  // Whether the bitmaps will be accurate once the journal has been replayed. A filesystem without a journal
  // has accurate bitmaps only after it has been unmounted.
  [[nodiscard]] bool is_consistent() const;
  [[nodiscard]] bool needs_replay() const;
  // The root of the journal's extent tree, of which the superblock has a copy. The result is empty if the
  // superblock has no such copy.
  [[nodiscard]] ByteView journal_extents() const;

  // The free ranges, in ascending order. Block groups that have never been used are left out. A bitmap that
  // lies outside the filesystem is kDamaged.
  [[nodiscard]] std::vector<ByteRange> free_ranges() const;
  // Where the superblock, the group descriptors, the bitmaps and the inode tables lie, in no order.
  [[nodiscard]] std::vector<ByteRange> table_ranges() const;

 private:
  explicit Ext4Bitmaps(ReadDisk read) : read_(std::move(read)) {}
  template <typename T>
  [[nodiscard]] T field(size_t at) const {
    return load_le<T>(&superblock_[at]);
  }
  [[nodiscard]] bool has(size_t features_at, uint32_t any_of) const;
  [[nodiscard]] bool is_known(uint64_t disk_bytes) const;
  [[nodiscard]] uint64_t block_count() const;
  [[nodiscard]] uint32_t descriptor_bytes() const;
  [[nodiscard]] uint64_t first_block_of(uint64_t group) const;
  [[nodiscard]] uint64_t descriptor_block(uint64_t index) const;
  void read_block(uint64_t block, MutableBytes buffer) const;

  ReadDisk read_;
  std::array<std::byte, 1024> superblock_{};
};

}  // namespace aenv::layer
