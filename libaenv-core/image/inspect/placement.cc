#include "image/inspect/placement.h"

#include <set>

namespace aenv::inspect {
namespace {

// Builds a FileLayout and validates it, since a block map from an untrusted disk may loop, overlap or point
// anywhere.
class Builder {
 public:
  explicit Builder(ext2_filsys filesystem)
      : block_bytes_(filesystem->blocksize), block_count_(ext2fs_blocks_count(filesystem->super)) {}

  // add_data and add_overhead return false once the block map has turned out to be invalid.
  bool add_data(uint64_t file_block, uint64_t disk_block, uint64_t count, bool written) {
    sound_ = sound_ && is_on_disk(disk_block, count) && file_block >= next_file_block_;
    if (!sound_) return false;
    next_file_block_ = file_block + count;
    const FileLayout::Run run{file_block * block_bytes_, {disk_block * block_bytes_, count * block_bytes_}};
    FileLayout::Run* last = placement_.data.empty() ? nullptr : &placement_.data.back();
    if (!written) {
      placement_.overhead.push_back(run.disk);
    } else if (last != nullptr && last->disk.end_bytes() == run.disk.offset_bytes &&
               last->file_offset_bytes + last->disk.length_bytes == run.file_offset_bytes) {
      last->disk.length_bytes += run.disk.length_bytes;
    } else {
      placement_.data.push_back(run);
    }
    return true;
  }

  bool add_overhead(uint64_t disk_block) {
    sound_ = sound_ && is_on_disk(disk_block, 1) && overhead_blocks_.insert(disk_block).second;
    if (sound_) placement_.overhead.push_back({disk_block * block_bytes_, block_bytes_});
    return sound_;
  }

  FileLayout finish() {
    if (!sound_) fail(ErrorCode::kDamaged, "its block map overlaps itself or leaves the disk");
    return std::move(placement_);
  }

 private:
  [[nodiscard]] bool is_on_disk(uint64_t block, uint64_t count) const {
    return count > 0 && block < block_count_ && count <= block_count_ - block;
  }

  uint64_t block_bytes_;
  uint64_t block_count_;
  uint64_t next_file_block_ = 0;
  std::set<uint64_t> overhead_blocks_;
  bool sound_ = true;
  FileLayout placement_;
};

void add_extents(image::Ext4Volume& volume, InodeNumber number, ext2_inode& inode, Builder& builder) {
  ext2_extent_handle_t handle = nullptr;
  volume.check(ext2fs_extent_open2(volume.get(), number, &inode, &handle), "reading its extents");
  const ScopeExit close([&] { ext2fs_extent_free(handle); });
  bool sound = true;
  for (int step = EXT2_EXTENT_ROOT; sound; step = EXT2_EXTENT_NEXT) {
    ext2fs_extent extent{};
    const errcode_t result = ext2fs_extent_get(handle, step, &extent);
    if (result == EXT2_ET_EXTENT_NO_NEXT) return;
    volume.check(result, "reading its extents");
    if ((extent.e_flags & EXT2_EXTENT_FLAGS_LEAF) != 0) {
      sound = builder.add_data(extent.e_lblk, extent.e_pblk, extent.e_len,
                               (extent.e_flags & EXT2_EXTENT_FLAGS_UNINIT) == 0);
    } else if ((extent.e_flags & EXT2_EXTENT_FLAGS_SECOND_VISIT) == 0) {
      sound = builder.add_overhead(extent.e_pblk);
    }
  }
}

void add_indirect_blocks(image::Ext4Volume& volume, InodeNumber number, Builder& builder) {
  const auto visit = [](ext2_filsys, blk64_t* block, e2_blkcnt_t index, blk64_t, int, void* context) {
    auto& target = *static_cast<Builder*>(context);
    const bool sound = index < 0 ? target.add_overhead(*block)
                                 : target.add_data(static_cast<uint64_t>(index), *block, 1, true);
    return sound ? 0 : BLOCK_ABORT;
  };
  volume.check(ext2fs_block_iterate3(volume.get(), number, BLOCK_FLAG_READ_ONLY, nullptr, visit, &builder),
               "reading its block map");
}

std::string read_inline_data(image::Ext4Volume& volume, InodeNumber number, ext2_inode& inode) {
  size_t size = 0;
  volume.check(ext2fs_inline_data_size(volume.get(), number, &size), "reading its inline data");
  std::string data(size, '\0');
  volume.check(ext2fs_inline_data_get(volume.get(), number, &inode, data.data(), &size),
               "reading its inline data");
  return data;
}

}  // namespace

FileLayout read_file_layout(image::Ext4Volume& volume, InodeNumber number) {
  ext2_inode inode{};
  volume.check(ext2fs_read_inode(volume.get(), number, &inode), "reading its inode");
  Builder builder(volume.get());
  if (const blk64_t block = ext2fs_file_acl_block(volume.get(), &inode); block != 0)
    builder.add_overhead(block);

  std::optional<std::string> inline_data;
  if ((inode.i_flags & EXT4_INLINE_DATA_FL) != 0) {
    inline_data = read_inline_data(volume, number, inode);
  } else if (ext2fs_is_fast_symlink(&inode) != 0) {
    inline_data.emplace(reinterpret_cast<const char*>(inode.i_block), sizeof(inode.i_block));
  } else if (ext2fs_inode_has_valid_blocks2(volume.get(), &inode) == 0) {
    // A device, a FIFO or a socket.
  } else if ((inode.i_flags & EXT4_EXTENTS_FL) != 0) {
    add_extents(volume, number, inode, builder);
  } else {
    add_indirect_blocks(volume, number, builder);
  }
  FileLayout placement = builder.finish();
  placement.inline_data = std::move(inline_data);
  return placement;
}

}  // namespace aenv::inspect
