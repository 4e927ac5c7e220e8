#pragma once

// Overwrites text in single blocks of an ext4 filesystem, so that the filesystem stays sound. A block is
// recognised by its own bytes, so this needs no walk of the filesystem, and also works on a block that has
// been freed and on a copy in the journal.

#include <array>
#include <random>

#include "storage/layer/ext4_bitmaps.h"

namespace aenv::layer {

// The hash by which ext4 sorts a large directory: half MD4, of the name's bytes taken as signed or unsigned.
uint32_t ext4_name_hash(std::string_view name, const std::array<uint32_t, 4>& seed, bool is_signed);

class Ext4Blanker {
 public:
  // Reads the superblock. A disk that holds no ext4 is treated as having blocks of 4 KiB.
  explicit Ext4Blanker(const ReadDisk& read);

  [[nodiscard]] uint32_t block_bytes() const { return block_bytes_; }
  // Whether the block is part of a directory, of an extent tree, or of a file's extended attributes.
  [[nodiscard]] static bool looks_like_metadata(ByteView block);

  // Fills `spans` of a block of metadata with random letters. The spans must be coalesced, and lie in names
  // or values. Each checksum stays valid, and a name keeps its place in its directory's index.
  void blank_metadata(MutableBytes block, const std::vector<ByteRange>& spans);

 private:
  void fill(MutableBytes span, ByteView original);
  void blank_name(MutableBytes name, const std::vector<ByteRange>& spans, uint32_t min_hash,
                  uint32_t max_hash);
  void blank_directory(MutableBytes block, const std::vector<ByteRange>& names,
                       const std::vector<ByteRange>& spans);
  [[nodiscard]] uint32_t hash_of(ByteView name) const;

  uint32_t block_bytes_ = 4 * kKiB;
  bool has_checksums_ = false;
  bool has_signed_hash_ = false;
  std::array<uint32_t, 4> hash_seed_{};
  std::mt19937 random_{std::random_device()()};
};

}  // namespace aenv::layer
