#include "image/inspect/filesystem.h"

#include <climits>

#include "image/inspect/journal.h"
#include "image/inspect/placement.h"

namespace aenv::inspect {

using layer::ByteRange;

// The disk as it is after replay: the stack, overlaid with the journal's newer copies of blocks.
class FileSystem::Disk final : public image::Device {
 public:
  explicit Disk(layer::Stack stack) : stack_(std::move(stack)) {}

  [[nodiscard]] const layer::Stack& stack() const { return stack_; }

  void read(uint64_t offset_bytes, MutableBytes buffer) override {
    if (offset_bytes > stack_.size_bytes() || buffer.size() > stack_.size_bytes() - offset_bytes) {
      fail(ErrorCode::kDamaged, "the filesystem reaches past the end of its disk");
    }
    stack_.read(offset_bytes, buffer);
    const uint64_t end = offset_bytes + buffer.size();
    for (auto at = replayed_.upper_bound(offset_bytes); at != replayed_.end(); ++at) {
      const uint64_t start = at->first - at->second.size();
      if (start >= end) break;
      const uint64_t from = std::max(start, offset_bytes);
      std::memcpy(&buffer[from - offset_bytes], &at->second[from - start], std::min(at->first, end) - from);
    }
  }

  void lay_over(uint64_t offset_bytes, std::vector<std::byte> block) {
    const uint64_t end = offset_bytes + block.size();
    replayed_[end] = std::move(block);
  }

  [[nodiscard]] bool is_replayed(ByteRange range) const {
    const auto at = replayed_.upper_bound(range.offset_bytes);
    return at != replayed_.end() && at->first - at->second.size() < range.end_bytes();
  }

 private:
  layer::Stack stack_;
  std::map<uint64_t, std::vector<std::byte>> replayed_;  // by where each block ends
};

namespace {

FileType type_of(uint32_t mode) {
  switch (mode & LINUX_S_IFMT) {
    case LINUX_S_IFREG:
      return FileType::kFile;
    case LINUX_S_IFDIR:
      return FileType::kDirectory;
    case LINUX_S_IFLNK:
      return FileType::kSymlink;
    case LINUX_S_IFCHR:
      return FileType::kCharacterDevice;
    case LINUX_S_IFBLK:
      return FileType::kBlockDevice;
    case LINUX_S_IFIFO:
      return FileType::kFifo;
    case LINUX_S_IFSOCK:
      return FileType::kSocket;
    default:
      fail(ErrorCode::kDamaged, "its inode is not in use, or is of no known type");
  }
}

// Small device numbers are in the first word of the block map, and others in the second.
void decode_device(const ext2_inode_large& raw, Inode& inode) {
  const uint32_t word = raw.i_block[0] != 0 ? raw.i_block[0] & 0xffff : raw.i_block[1];
  inode.device_major = word >> 8 & 0xfff;
  inode.device_minor = (word & 0xff) | (word >> 12 & 0xfff00);
}

void check_names(const std::vector<DirectoryEntry>& sorted) {
  for (size_t i = 0; i < sorted.size(); ++i) {
    const std::string& name = sorted[i].name;
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail(ErrorCode::kDamaged, "it has an entry with the impossible name '{}'", name.c_str());
    }
    if (i > 0 && name == sorted[i - 1].name) fail(ErrorCode::kDamaged, "it has two entries named '{}'", name);
  }
}

}  // namespace

bool FileSystem::is_on(const layer::Stack& stack) {
  std::array<std::byte, 2> magic{};
  stack.read_padded(SUPERBLOCK_OFFSET + offsetof(ext2_super_block, s_magic), magic);
  return load_le<uint16_t>(magic.data()) == EXT2_SUPER_MAGIC;
}

FileSystem::FileSystem(layer::Stack stack) : disk_(std::make_unique<Disk>(std::move(stack))) {
  if (!is_on(disk_->stack())) fail(ErrorCode::kDamaged, "the disk holds no ext4 filesystem");
  volume_ = std::make_unique<image::Ext4Volume>(*disk_, image::Ext4Volume::Access::kReadOnly);
  ext2_super_block* super = volume_->get()->super;
  if (ext2fs_has_feature_journal(super) == 0 || ext2fs_has_feature_journal_needs_recovery(super) == 0) return;
  with_context("replaying the journal", [&] { replay(); });
  volume_ = std::make_unique<image::Ext4Volume>(*disk_, image::Ext4Volume::Access::kReadOnly);
}

FileSystem::~FileSystem() = default;

void FileSystem::replay() {
  const InodeNumber number = volume_->get()->super->s_journal_inum;
  if (number == 0) fail(ErrorCode::kFailed, "it is on another device");
  const Inode file = inode(number);
  const FileLayout place = placement(file);
  const uint32_t block_bytes = volume_->get()->blocksize;
  const JournalFile journal{
      block_bytes, file.size_bytes / block_bytes,
      [&](uint64_t block, MutableBytes buffer) { read(place, block * block_bytes, buffer); }};
  for (const auto& [target_block, copy] : replay_journal(journal)) {
    if (target_block >= stack().size_bytes() / block_bytes)
      fail(ErrorCode::kDamaged, "it writes past the end of the disk");
    std::vector<std::byte> block(block_bytes);
    journal.read_block(copy.journal_block, block);
    if (copy.escaped) store_be(block.data(), kJournalMagic);
    disk_->lay_over(target_block * block_bytes, std::move(block));
  }
}

const layer::Stack& FileSystem::stack() const { return disk_->stack(); }

bool FileSystem::is_replayed(ByteRange range) const { return disk_->is_replayed(range); }

void FileSystem::mount(std::string path, std::function<layer::Stack()> open) {
  mounts_.push_back({std::move(path), std::move(open)});
}

FileSystem& FileSystem::disk(MountNumber mount) {
  if (mount == own_number_) return *this;
  Mount& mounted = mounts_.at(mount - 1);
  if (!mounted.filesystem) {
    mounted.filesystem = std::make_unique<FileSystem>(mounted.open());
    mounted.filesystem->own_number_ = mount;
  }
  return *mounted.filesystem;
}

Inode FileSystem::inode_at(std::string_view path, MountNumber mount, InodeNumber number) {
  for (MountNumber index = 0; index < mounts_.size(); ++index) {
    if (mounts_[index].path == path) return disk(index + 1).inode(kRootInode);
  }
  return disk(mount).inode(number);
}

Inode FileSystem::inode(InodeNumber number) {
  ext2_inode_large raw{};
  volume_->check(ext2fs_read_inode_full(volume_->get(), number, EXT2_INODE(&raw), sizeof(raw)),
                 "reading its inode");
  Inode inode{.number = number,
              .generation = raw.i_generation,
              .type = type_of(raw.i_mode),
              .permissions = raw.i_mode & 07777U,
              .uid = raw.i_uid | uint32_t{raw.osd2.linux2.l_i_uid_high} << 16,
              .gid = raw.i_gid | uint32_t{raw.osd2.linux2.l_i_gid_high} << 16,
              .links = raw.i_links_count,
              .size_bytes = EXT2_I_SIZE(&raw),
              .modified_seconds = static_cast<int32_t>(raw.i_mtime),
              .mount = own_number_};
  if (EXT2_GOOD_OLD_INODE_SIZE + size_t{raw.i_extra_isize} > offsetof(ext2_inode_large, i_mtime_extra)) {
    inode.modified_seconds += int64_t{raw.i_mtime_extra & 3} << 32;
    inode.modified_nanoseconds = std::min(raw.i_mtime_extra >> 2, 999'999'999U);
  }
  if (inode.type == FileType::kCharacterDevice || inode.type == FileType::kBlockDevice)
    decode_device(raw, inode);
  if (inode.size_bytes >> 32 > volume_->get()->blocksize)
    fail(ErrorCode::kDamaged, "its size is more than ext4 allows");
  return inode;
}

const std::vector<DirectoryEntry>& FileSystem::entries(const Inode& directory) {
  if (directory.mount != own_number_) return disk(directory.mount).entries(directory);
  if (const auto known = directories_.find(directory.number); known != directories_.end())
    return known->second;
  placement(directory);  // throws if the block map loops, which libext2fs would not notice
  std::vector<DirectoryEntry> entries;
  const auto visit = [](ext2_ino_t, int, ext2_dir_entry* entry, int, int, char*, void* context) {
    const std::string_view name(entry->name, static_cast<size_t>(ext2fs_dirent_name_len(entry)));
    if (name == "." || name == "..") return 0;
    static_cast<std::vector<DirectoryEntry>*>(context)->push_back({std::string(name), entry->inode});
    return 0;
  };
  volume_->check(ext2fs_dir_iterate2(volume_->get(), directory.number, 0, nullptr, visit, &entries),
                 "listing it");
  std::ranges::sort(entries, {}, &DirectoryEntry::name);
  check_names(entries);
  return directories_[directory.number] = std::move(entries);
}

std::string FileSystem::link_target(const Inode& link) {
  if (link.size_bytes == 0 || link.size_bytes > PATH_MAX)
    fail(ErrorCode::kDamaged, "its target has an impossible length");
  std::string target(link.size_bytes, '\0');
  read(placement(link), 0, as_mutable_bytes(target));
  return target;
}

std::map<std::string, std::string> FileSystem::attributes(const Inode& inode) {
  if (inode.mount != own_number_) return disk(inode.mount).attributes(inode);
  std::map<std::string, std::string> attributes;
  if (ext2fs_has_feature_xattr(volume_->get()->super) == 0) return attributes;
  ext2_xattr_handle* handle = nullptr;
  volume_->check(ext2fs_xattrs_open(volume_->get(), inode.number, &handle), "reading its attributes");
  const ScopeExit close([&] { ext2fs_xattrs_close(&handle); });
  volume_->check(ext2fs_xattrs_read(handle), "reading its attributes");
  const auto visit = [](char* name, char* value, size_t length, void* context) {
    static_cast<decltype(attributes)*>(context)->emplace(name, std::string(value, length));
    return 0;
  };
  volume_->check(ext2fs_xattrs_iterate(handle, visit, &attributes), "reading its attributes");
  attributes.erase("system.data");  // where inline data is kept
  return attributes;
}

FileLayout FileSystem::placement(const Inode& inode) {
  FileLayout layout = read_file_layout(*disk(inode.mount).volume_, inode.number);
  layout.mount = inode.mount;
  return layout;
}

void FileSystem::read(const FileLayout& file, uint64_t offset_bytes, MutableBytes buffer) {
  std::memset(buffer.data(), 0, buffer.size());
  if (file.inline_data && offset_bytes < file.inline_data->size()) {
    file.inline_data->copy(reinterpret_cast<char*>(buffer.data()), buffer.size(), offset_bytes);
  }
  const uint64_t end = offset_bytes + buffer.size();
  const auto end_of = [](const FileLayout::Run& run) {
    return run.file_offset_bytes + run.disk.length_bytes;
  };
  auto run = std::ranges::upper_bound(file.data, offset_bytes, {}, end_of);
  for (; run != file.data.end() && run->file_offset_bytes < end; ++run) {
    const uint64_t from = std::max(offset_bytes, run->file_offset_bytes);
    disk(file.mount)
        .disk_->read(run->disk.offset_bytes + (from - run->file_offset_bytes),
                     buffer.subspan(from - offset_bytes, std::min(end, end_of(*run)) - from));
  }
}

ByteRange FileSystem::location_of(InodeNumber number) {
  ext2_filsys filesystem = volume_->get();
  const ext2_super_block* super = filesystem->super;
  if (number == 0 || number > super->s_inodes_count) return {};
  const uint64_t table = ext2fs_inode_table_loc(filesystem, (number - 1) / super->s_inodes_per_group);
  const uint64_t size = EXT2_INODE_SIZE(super);
  return {table * filesystem->blocksize + (number - 1) % super->s_inodes_per_group * size, size};
}

std::vector<Structure> FileSystem::structures() {
  ext2_filsys filesystem = volume_->get();
  std::vector<Structure> structures;
  for (dgrp_t group = 0; group < filesystem->group_desc_count; ++group) {
    const auto add = [&](std::string_view name, uint64_t block, uint64_t count) {
      structures.push_back({fmt::format("{} of group {}", name, group),
                            {block * filesystem->blocksize, count * filesystem->blocksize}});
    };
    blk64_t super = 0;
    blk64_t descriptors = 0;
    blk64_t meta_descriptors = 0;
    ext2fs_super_and_bgd_loc2(filesystem, group, &super, &descriptors, &meta_descriptors, nullptr);
    if (super != 0 || group == 0) add("superblock", super, 1);
    if (descriptors != 0)
      add("descriptors", descriptors, filesystem->desc_blocks + filesystem->super->s_reserved_gdt_blocks);
    if (meta_descriptors != 0) add("descriptors", meta_descriptors, 1);
    add("block bitmap", ext2fs_block_bitmap_loc(filesystem, group), 1);
    add("inode bitmap", ext2fs_inode_bitmap_loc(filesystem, group), 1);
    add("inode table", ext2fs_inode_table_loc(filesystem, group), filesystem->inode_blocks_per_group);
  }
  if (const InodeNumber journal = filesystem->super->s_journal_inum; journal != 0) {
    for (const FileLayout::Run& run : read_file_layout(*volume_, journal).data)
      structures.push_back({"journal", run.disk});
  }
  return structures;
}

}  // namespace aenv::inspect
