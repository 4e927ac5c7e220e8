#include "image/ext4/format.h"

#include <algorithm>

#include "image/ext4/volume.h"

namespace aenv::image {
namespace {

constexpr uint64_t kBytesPerInode = 16 * kKiB;
// Every journal block that a guest writes takes space in its upper. A small journal wraps around and reuses
// its blocks sooner, so it takes less space.
constexpr blk_t kMaxJournalBlocks = 64 * kMiB / kBlockBytes;
constexpr unsigned char kUuid[16] = {0xae, 0x9f, 0x52, 0x1c, 0x6b, 0x0d, 0x4e, 0x37,
                                     0x91, 0xc4, 0x2a, 0x7e, 0x58, 0xd3, 0x60, 0xbb};

// There is no resize inode, which would cost megabytes in every image: the kernel grows the filesystem
// without one, by changing to meta_bg. Metadata checksums are left out because they are slow in an emulated
// guest.
ext2_super_block parameters_for(uint64_t size_bytes) {
  ext2_super_block super{};
  super.s_rev_level = EXT2_DYNAMIC_REV;
  super.s_log_block_size = 2;
  super.s_inode_size = 256;
  super.s_desc_size = EXT2_MIN_DESC_SIZE_64BIT;
  super.s_log_groups_per_flex = 4;
  super.s_inodes_count = static_cast<uint32_t>(size_bytes / kBytesPerInode);
  super.s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX;
  super.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                             EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_FLEX_BG;
  super.s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
                              EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_GDT_CSUM |
                              EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE;
  ext2fs_blocks_count_set(&super, size_bytes / kBlockBytes);
  return super;
}

// Gives fixed values to all the fields that libext2fs would take from the clock, the host or a random source.
void fix_identity(Ext4Volume& volume) {
  ext2_super_block& super = *volume->super;
  volume->now = kConversionTime;
  super.s_mkfs_time = super.s_lastcheck = kConversionTime;
  std::memcpy(super.s_uuid, kUuid, sizeof kUuid);
  std::memcpy(super.s_hash_seed, kUuid, sizeof kUuid);
  super.s_def_hash_version = EXT2_HASH_HALF_MD4;
  super.s_flags = EXT2_FLAGS_UNSIGNED_HASH;
  super.s_max_mnt_count = -1;
  super.s_checkinterval = 0;
  super.s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
}

}  // namespace

void format_ext4(Device& device, uint64_t size_bytes) {
  Ext4Volume volume(device, parameters_for(size_bytes));
  const ext2_filsys fs = volume.get();
  const auto check = [&](errcode_t code) { volume.check(code, "formatting the disk"); };
  fix_identity(volume);
  // Mark the block bitmap of every group but the last as uninitialised. Only the last group needs one yet,
  // but some versions of libext2fs initialise others too.
  for (dgrp_t group = 0; group + 1 < fs->group_desc_count; ++group)
    ext2fs_bg_flags_set(fs, group, EXT2_BG_BLOCK_UNINIT);
  check(ext2fs_allocate_tables(fs));
  // Saying that the inode tables are zeroed keeps the guest's kernel from zeroing them in the background.
  for (dgrp_t group = 0; group < fs->group_desc_count; ++group) {
    ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
    ext2fs_group_desc_csum_set(fs, group);
  }

  check(ext2fs_mkdir(fs, EXT2_ROOT_INO, EXT2_ROOT_INO, nullptr));
  for (ext2_ino_t reserved = EXT2_BAD_INO; reserved < EXT2_FIRST_INODE(fs->super); ++reserved) {
    if (reserved != EXT2_ROOT_INO) ext2fs_inode_alloc_stats2(fs, reserved, +1, 0);
  }
  fs->umask = 077;
  check(ext2fs_mkdir(fs, EXT2_ROOT_INO, 0, "lost+found"));

  // Until a layer gives the root's attributes, its times are zero, like those of any directory that has no
  // entry in the archive.
  ext2_inode root{};
  check(ext2fs_read_inode(fs, EXT2_ROOT_INO, &root));
  root.i_atime = root.i_ctime = root.i_mtime = 0;
  check(ext2fs_write_inode(fs, EXT2_ROOT_INO, &root));

  const auto usual_blocks = static_cast<blk_t>(ext2fs_default_journal_size(size_bytes / kBlockBytes));
  check(ext2fs_add_journal_inode(fs, std::min(usual_blocks, kMaxJournalBlocks),
                                 EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK));
  check(ext2fs_flush(fs));
}

}  // namespace aenv::image
