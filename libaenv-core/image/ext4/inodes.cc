#include "image/ext4/inodes.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace aenv::image {
namespace {

constexpr uint64_t kMaxFileBytes = uint64_t{UINT32_MAX} * kBlockBytes;
constexpr size_t kMaxXattrNameBytes = 255;

using ExtentHandle = std::unique_ptr<ext2_extent_handle, void (*)(ext2_extent_handle_t)>;

ExtentHandle open_extents(Ext4Volume& volume, InodeNumber number, ext2_inode* inode) {
  ext2_extent_handle_t handle = nullptr;
  volume.check(ext2fs_extent_open2(volume.get(), number, inode, &handle), "opening an extent tree");
  return {handle, ext2fs_extent_free};
}

// ext4 has 34 bits for seconds, from 1901 to 2446.
void encode_time(timespec time, uint32_t& seconds, uint32_t& extra) {
  const int64_t clamped = std::clamp<int64_t>(time.tv_sec, INT32_MIN, (int64_t{1} << 34) - 1 + INT32_MIN);
  seconds = static_cast<uint32_t>(clamped);
  const auto epoch = static_cast<uint32_t>((clamped - static_cast<int32_t>(seconds)) >> 32);
  extra = epoch | static_cast<uint32_t>(time.tv_nsec) << EXT4_EPOCH_BITS;
}

void encode_attributes(const FileAttributes& attributes, ext2_inode_large& inode) {
  inode.i_extra_isize = sizeof inode - EXT2_GOOD_OLD_INODE_SIZE;
  inode.i_mode = static_cast<uint16_t>(attributes.mode);
  inode.i_uid = static_cast<uint16_t>(attributes.uid);
  inode.i_gid = static_cast<uint16_t>(attributes.gid);
  ext2fs_set_i_uid_high(inode, static_cast<uint16_t>(attributes.uid >> 16));
  ext2fs_set_i_gid_high(inode, static_cast<uint16_t>(attributes.gid >> 16));
  encode_time(attributes.modified, inode.i_mtime, inode.i_mtime_extra);
  encode_time(attributes.modified, inode.i_ctime, inode.i_ctime_extra);
  encode_time(attributes.modified, inode.i_crtime, inode.i_crtime_extra);
  encode_time(attributes.accessed, inode.i_atime, inode.i_atime_extra);
}

void set_size(ext2_inode_large& inode, uint64_t size_bytes) {
  inode.i_size = static_cast<uint32_t>(size_bytes);
  inode.i_size_high = static_cast<uint32_t>(size_bytes >> 32);
}

// While they read the bitmaps, newer versions of libext2fs mark each group that has a backup superblock as
// initialised. A layer's bytes must not depend on the version, so the marks are put back.
errcode_t read_bitmaps(ext2_filsys fs) {
  std::vector<dgrp_t> uninitialised;
  for (dgrp_t group = 0; group < fs->group_desc_count; ++group) {
    if (ext2fs_bg_flags_test(fs, group, EXT2_BG_BLOCK_UNINIT) != 0) uninitialised.push_back(group);
  }
  const errcode_t result = ext2fs_read_bitmaps(fs);
  for (const dgrp_t group : uninitialised) ext2fs_bg_flags_set(fs, group, EXT2_BG_BLOCK_UNINIT);
  return result;
}

}  // namespace

// Cuts a file's pieces into blocks.
class Ext4Inodes::ContentWriter {
 public:
  explicit ContentWriter(Ext4Inodes& inodes) : inodes_(inodes) {}

  void write(FilePiece piece) {
    while (!piece.bytes.empty()) {
      const uint64_t block = piece.offset_bytes / kBlockBytes;
      const size_t within = piece.offset_bytes % kBlockBytes;
      if (partial_block_ != block) flush_partial();
      size_t taken = piece.bytes.size() / kBlockBytes * kBlockBytes;
      if (within == 0 && taken > 0) {
        inodes_.append_blocks(extents_, block, piece.bytes.first(taken));
      } else {
        if (!partial_block_) partial_.fill(std::byte{0});
        partial_block_ = block;
        taken = std::min(piece.bytes.size(), kBlockBytes - within);
        std::memcpy(&partial_[within], piece.bytes.data(), taken);
      }
      piece = {piece.offset_bytes + taken, piece.bytes.subspan(taken)};
    }
  }

  Extents& finish() {
    flush_partial();
    return extents_;
  }

 private:
  void flush_partial() {
    if (partial_block_) inodes_.append_blocks(extents_, *partial_block_, partial_);
    partial_block_.reset();
  }

  Ext4Inodes& inodes_;
  Extents extents_;
  std::optional<uint64_t> partial_block_;  // the block of the file that partial_ holds
  std::array<std::byte, kBlockBytes> partial_;
};

Ext4Inodes::Ext4Inodes(LayerDevice& device)
    : device_(device),
      volume_(device, Ext4Volume::Access::kReadWrite),
      next_inode_(EXT2_FIRST_INODE(volume_->super)) {
  volume_->now = kConversionTime;
  // Like the kernel, leave the backups of the superblock and the group descriptors as they were made.
  volume_->flags |= EXT2_FLAG_MASTER_SB_ONLY;
  volume_.check(read_bitmaps(volume_.get()), "reading the bitmaps");
}

InodeNumber Ext4Inodes::create_file(const FileAttributes& attributes, uint64_t size_bytes,
                                    const PieceSource& pieces) {
  if (size_bytes > kMaxFileBytes) fail(ErrorCode::kDamaged, "a size of {} bytes is beyond ext4", size_bytes);
  ContentWriter content(*this);
  uint64_t end_bytes = 0;
  while (const auto piece = pieces()) {
    if (piece->offset_bytes < end_bytes || piece->offset_bytes + piece->bytes.size() > size_bytes) {
      fail(ErrorCode::kDamaged, "the parts of this sparse file overlap or lie beyond its end");
    }
    end_bytes = piece->offset_bytes + piece->bytes.size();
    content.write(*piece);
  }
  Inode inode{};
  set_size(inode.fields, size_bytes);
  return create(inode, attributes, &content.finish());
}

InodeNumber Ext4Inodes::create_symlink(const FileAttributes& attributes, std::string_view target) {
  if (target.empty()) fail(ErrorCode::kDamaged, "the symbolic link has no target");
  if (target.size() >= kBlockBytes) {
    fail(ErrorCode::kDamaged, "the link's target is longer than {} bytes", kBlockBytes - 1);
  }
  Inode inode{};
  set_size(inode.fields, target.size());
  if (target.size() < sizeof inode.fields.i_block) {
    std::memcpy(inode.fields.i_block, target.data(), target.size());
    return create(inode, attributes, nullptr);
  }
  ContentWriter content(*this);
  content.write({0, as_bytes(target)});
  return create(inode, attributes, &content.finish());
}

InodeNumber Ext4Inodes::create_special(const FileAttributes& attributes, uint64_t major, uint64_t minor) {
  if (major >= 1 << 12 || minor >= 1 << 20) {
    fail(ErrorCode::kDamaged, "the device number {}:{} is beyond Linux", major, minor);
  }
  Inode inode{};
  const bool small = major < 256 && minor < 256;
  inode.fields.i_block[small ? 0 : 1] =
      static_cast<uint32_t>((minor & 0xff) | major << 8 | (minor >> 8) << 20);
  return create(inode, attributes, nullptr);
}

InodeNumber Ext4Inodes::create_directory(const FileAttributes& attributes) {
  Inode inode{};
  Extents none;
  return create(inode, attributes, &none);
}

InodeNumber Ext4Inodes::create(Inode& inode, const FileAttributes& attributes, Extents* extents) {
  const InodeNumber number = allocate_inode(S_ISDIR(attributes.mode));
  encode_attributes(attributes, inode.fields);
  inode.fields.i_links_count = 1;
  if (extents != nullptr) attach_extents(number, inode, *extents);
  write_inode(number, inode);
  write_xattrs(number, attributes);
  return number;
}

void Ext4Inodes::replace_attributes(InodeNumber number, const FileAttributes& attributes) {
  Inode inode = read_inode(number);
  free_xattrs(inode);
  encode_attributes(attributes, inode.fields);
  write_inode(number, inode);
  write_xattrs(number, attributes);
}

void Ext4Inodes::write_xattrs(InodeNumber number, const FileAttributes& attributes) {
  if (attributes.xattrs.empty()) return;
  ext2_xattr_handle* handle = nullptr;
  volume_.check(ext2fs_xattrs_open(volume_.get(), number, &handle), "opening the xattrs");
  const ScopeExit close([&] { ext2fs_xattrs_close(&handle); });
  for (const auto& [name, value] : attributes.xattrs) {
    const std::string doing = "storing the xattr " + printable(name.substr(0, kMaxXattrNameBytes));
    if (name.size() > kMaxXattrNameBytes) fail(ErrorCode::kDamaged, "{}: its name is too long", doing);
    const errcode_t code = ext2fs_xattr_set(handle, name.c_str(), value.data(), value.size());
    if (code == EXT2_ET_EA_NO_SPACE) {
      fail(ErrorCode::kDamaged, "{}: ext4 has room for about 4 KiB of xattrs on a file", doing);
    }
    volume_.check(code, doing);
  }
}

void Ext4Inodes::free_xattrs(Inode& inode) {
  inode.xattr_space.fill(std::byte{0});
  // Conversion never shares an xattr block between inodes.
  if (const blk64_t block = ext2fs_file_acl_block(volume_.get(), inode.base())) {
    free_blocks({block, 1});
    ext2fs_file_acl_block_set(volume_.get(), inode.base(), 0);
    volume_.check(ext2fs_iblk_sub_blocks(volume_.get(), inode.base(), 1), "freeing the xattrs");
  }
}

std::string Ext4Inodes::read_symlink(InodeNumber number) {
  Inode inode = read_inode(number);
  if (ext2fs_is_fast_symlink(inode.base()) != 0) {
    return {reinterpret_cast<const char*>(inode.fields.i_block), inode.fields.i_size};
  }
  blk64_t block = 0;
  volume_.check(ext2fs_bmap2(volume_.get(), number, inode.base(), nullptr, 0, 0, nullptr, &block),
                "reading a symbolic link");
  std::string target(kBlockBytes, '\0');
  device_.read(block * kBlockBytes, as_mutable_bytes(target));
  return target.substr(0, inode.fields.i_size);
}

Directory Ext4Inodes::read_directory(InodeNumber number) {
  const auto collect = [](ext2_dir_entry* record, int, int, char*, void* context) noexcept {
    auto& directory = *static_cast<Directory*>(context);
    const std::string_view name(record->name, static_cast<size_t>(ext2fs_dirent_name_len(record)));
    if (name == "..") {
      directory.parent = record->inode;
    } else if (name != ".") {
      directory.entries.emplace(
          name, DirectoryEntry{record->inode, static_cast<uint8_t>(ext2fs_dirent_file_type(record))});
    }
    return 0;
  };
  Directory directory;
  volume_.check(ext2fs_dir_iterate(volume_.get(), number, 0, nullptr, collect, &directory),
                "reading a directory");
  return directory;
}

void Ext4Inodes::write_directory(InodeNumber number, const Directory& directory) {
  const std::vector<std::byte> blocks = encode_directory(*volume_.get(), number, directory);
  Inode inode = read_inode(number);
  free_content(number, inode);

  // The blocks go through the device's path for metadata, since a directory may be written again before the
  // layer ends.
  Extents extents;
  for (uint64_t done = 0; done < blocks.size() / kBlockBytes;) {
    const BlockRun run = allocate_blocks(blocks.size() / kBlockBytes - done);
    device_.write(run.first * kBlockBytes,
                  ByteView(blocks).subspan(done * kBlockBytes, run.count * kBlockBytes));
    extents.push_back({.e_pblk = run.first, .e_lblk = done, .e_len = static_cast<uint32_t>(run.count)});
    done += run.count;
  }
  attach_extents(number, inode, extents);

  set_size(inode.fields, blocks.size());
  inode.fields.i_flags &= ~uint32_t{EXT2_INDEX_FL};
  if (blocks.size() > kBlockBytes) inode.fields.i_flags |= EXT2_INDEX_FL;
  const auto links = 2 + std::count_if(directory.entries.begin(), directory.entries.end(),
                                       [](const auto& entry) { return entry.second.type == EXT2_FT_DIR; });
  // A count of 1 stands for "too many to count".
  inode.fields.i_links_count = static_cast<uint16_t>(links > EXT2_LINK_MAX ? 1 : links);
  write_inode(number, inode);
}

void Ext4Inodes::add_link(InodeNumber number) {
  Inode inode = read_inode(number);
  if (inode.fields.i_links_count == EXT2_LINK_MAX) {
    fail(ErrorCode::kDamaged, "ext4 allows a file {} hard links", EXT2_LINK_MAX);
  }
  ++inode.fields.i_links_count;
  write_inode(number, inode);
}

void Ext4Inodes::drop_link(InodeNumber number) {
  Inode inode = read_inode(number);
  const bool directory = S_ISDIR(inode.fields.i_mode);
  if (directory || --inode.fields.i_links_count == 0) {
    free_content(number, inode);
    free_xattrs(inode);
    ext2fs_inode_alloc_stats2(volume_.get(), number, -1, directory ? 1 : 0);
    inode = {};
  }
  write_inode(number, inode);
}

InodeNumber Ext4Inodes::allocate_inode(bool directory) {
  const InodeNumber last = volume_->super->s_inodes_count;
  ext2_ino_t number = 0;
  const auto find_from = [&](InodeNumber start) {
    return start <= last &&
           ext2fs_find_first_zero_inode_bitmap2(volume_->inode_map, start, last, &number) == 0;
  };
  if (!find_from(next_inode_) && !find_from(EXT2_FIRST_INODE(volume_->super))) fail_disk_full("inodes");
  ext2fs_inode_alloc_stats2(volume_.get(), number, +1, directory ? 1 : 0);
  next_inode_ = number + 1;
  return number;
}

Ext4Inodes::BlockRun Ext4Inodes::allocate_blocks(uint64_t count) {
  const blk64_t last = ext2fs_blocks_count(volume_->super) - 1;
  blk64_t first = 0;
  const auto find_from = [&](blk64_t start) {
    return start <= last &&
           ext2fs_find_first_zero_block_bitmap2(volume_->block_map, start, last, &first) == 0;
  };
  if (!find_from(next_block_) && !find_from(0)) fail_disk_full("blocks");
  blk64_t end = std::min<blk64_t>(first + std::min<uint64_t>(count, EXT_INIT_MAX_LEN), last + 1);
  blk64_t used = 0;
  if (ext2fs_find_first_set_block_bitmap2(volume_->block_map, first, end - 1, &used) == 0) end = used;
  ext2fs_block_alloc_stats_range(volume_.get(), first, static_cast<blk_t>(end - first), +1);
  next_block_ = end;
  return {first, end - first};
}

void Ext4Inodes::free_blocks(BlockRun run) {
  ext2fs_block_alloc_stats_range(volume_.get(), run.first, static_cast<blk_t>(run.count), -1);
  device_.forget(run.first, run.count);
  freed_.push_back(run);
}

void Ext4Inodes::append_blocks(Extents& extents, uint64_t logical_block, ByteView blocks) {
  while (!blocks.empty()) {
    // Filling each extent to its maximum length makes the result independent of how the content arrived in
    // pieces.
    const uint64_t room = EXT_INIT_MAX_LEN - (extents.empty() ? 0 : extents.back().e_len % EXT_INIT_MAX_LEN);
    const BlockRun run = allocate_blocks(std::min(blocks.size() / kBlockBytes, room));
    device_.write_content(run.first, blocks.first(run.count * kBlockBytes));
    const ext2fs_extent* previous = extents.empty() ? nullptr : &extents.back();
    if (previous == nullptr || previous->e_len == EXT_INIT_MAX_LEN ||
        previous->e_pblk + previous->e_len != run.first ||
        previous->e_lblk + previous->e_len != logical_block) {
      extents.push_back({.e_pblk = run.first, .e_lblk = logical_block});
    }
    extents.back().e_len += static_cast<uint32_t>(run.count);
    logical_block += run.count;
    blocks = blocks.subspan(run.count * kBlockBytes);
  }
}

void Ext4Inodes::attach_extents(InodeNumber number, Inode& inode, Extents& extents) {
  const auto check = [&](errcode_t code) { volume_.check(code, "adding an extent"); };
  const ExtentHandle tree = open_extents(volume_, number, inode.base());
  for (ext2fs_extent& extent : extents) {
    check(ext2fs_iblk_add_blocks(volume_.get(), inode.base(), extent.e_len));
    check(ext2fs_extent_insert(tree.get(), EXT2_EXTENT_INSERT_AFTER, &extent));
    check(ext2fs_extent_fix_parents(tree.get()));
  }
}

void Ext4Inodes::free_content(InodeNumber number, Inode& inode) {
  if ((inode.fields.i_flags & EXT4_EXTENTS_FL) == 0) return;
  std::vector<BlockRun> runs;
  const ExtentHandle tree = open_extents(volume_, number, inode.base());
  ext2fs_extent extent{};
  errcode_t code = ext2fs_extent_get(tree.get(), EXT2_EXTENT_ROOT, &extent);
  for (; code == 0; code = ext2fs_extent_get(tree.get(), EXT2_EXTENT_NEXT, &extent)) {
    if ((extent.e_flags & EXT2_EXTENT_FLAGS_LEAF) != 0) {
      runs.push_back({extent.e_pblk, extent.e_len});
    } else if ((extent.e_flags & EXT2_EXTENT_FLAGS_SECOND_VISIT) == 0) {
      runs.push_back({extent.e_pblk, 1});
    }
  }
  volume_.check(code == EXT2_ET_EXTENT_NO_NEXT ? 0 : code, "reading an extent tree");
  for (const BlockRun run : runs) {
    free_blocks(run);
    volume_.check(ext2fs_iblk_sub_blocks(volume_.get(), inode.base(), run.count), "freeing an extent");
  }
  std::memset(inode.fields.i_block, 0, sizeof inode.fields.i_block);
}

Ext4Inodes::Inode Ext4Inodes::read_inode(InodeNumber number) {
  Inode inode{};
  volume_.check(ext2fs_read_inode_full(volume_.get(), number, inode.base(), sizeof inode),
                "reading an inode");
  return inode;
}

void Ext4Inodes::write_inode(InodeNumber number, Inode& inode) {
  volume_.check(ext2fs_write_inode_full(volume_.get(), number, inode.base(), sizeof inode),
                "writing an inode");
}

void Ext4Inodes::finish() {
  for (const BlockRun run : freed_) {
    const blk64_t end = run.first + run.count;
    blk64_t first = run.first;
    while (first < end &&
           ext2fs_find_first_zero_block_bitmap2(volume_->block_map, first, end - 1, &first) == 0) {
      blk64_t used = end;
      ext2fs_find_first_set_block_bitmap2(volume_->block_map, first, end - 1, &used);
      device_.zero(first, used - first);
      first = used;
    }
  }
  volume_.check(ext2fs_flush(volume_.get()), "writing the superblock");
}

}  // namespace aenv::image
