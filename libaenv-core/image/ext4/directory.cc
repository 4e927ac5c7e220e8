#include "image/ext4/directory.h"

#include <algorithm>

#include "base/error.h"
#include "image/ext4/format.h"
#include "image/ext4/libext2fs.h"

namespace aenv::image {
namespace {

constexpr size_t kRecordHeaderBytes = 8;
constexpr size_t kLinkBytes = 8;
// Where the links start in the root of a hash tree, and in an inner node.
constexpr size_t kRootLinksOffset = 32;
constexpr size_t kNodeLinksOffset = 8;

constexpr size_t link_capacity(size_t offset) { return (kBlockBytes - offset) / kLinkBytes; }
size_t record_bytes(std::string_view name) { return round_up(kRecordHeaderBytes + name.size(), 4); }

// An entry of a hash tree's index. It points to the block that holds the names whose hashes start at `hash`.
struct Link {
  uint32_t hash;
  uint32_t block;
};

class Blocks {
 public:
  uint32_t start_block() {
    last_record_ = used_ = bytes_.size();
    bytes_.resize(used_ + kBlockBytes);
    return static_cast<uint32_t>(used_ / kBlockBytes);
  }

  [[nodiscard]] bool fits(std::string_view name) const { return used_ + record_bytes(name) <= bytes_.size(); }

  // In ext4, the last record of a block extends to the block's end. To add a record, the previous one is
  // therefore shortened first.
  void add_record(std::string_view name, DirectoryEntry entry) {
    store_le(&bytes_[last_record_ + 4], static_cast<uint16_t>(used_ - last_record_));
    std::byte* record = &bytes_[used_];
    store_le(record, entry.inode);
    store_le(record + 4, static_cast<uint16_t>(bytes_.size() - used_));
    store_le(record + 6, static_cast<uint8_t>(name.size()));
    store_le(record + 7, entry.type);
    std::memcpy(record + kRecordHeaderBytes, name.data(), name.size());
    last_record_ = used_;
    used_ += record_bytes(name);
  }

  // The first link has no hash: the capacity and the count take its place.
  void put_links(uint32_t block, size_t offset, std::span<const Link> links) {
    std::byte* table = &bytes_[block * kBlockBytes + offset];
    for (size_t i = 0; i < links.size(); ++i) {
      store_le(table + i * kLinkBytes, links[i].hash);
      store_le(table + i * kLinkBytes + 4, links[i].block);
    }
    store_le(table, static_cast<uint16_t>(link_capacity(offset)));
    store_le(table + 2, static_cast<uint16_t>(links.size()));
  }

  void put_root(std::span<const Link> links, uint8_t inner_levels) {
    const ext2_dx_root_info info{.hash_version = EXT2_HASH_HALF_MD4,
                                 .info_length = sizeof(ext2_dx_root_info),
                                 .indirect_levels = inner_levels};
    std::memcpy(&bytes_[kRootLinksOffset - sizeof info], &info, sizeof info);
    put_links(0, kRootLinksOffset, links);
  }

  std::vector<std::byte> take() { return std::move(bytes_); }

 private:
  std::vector<std::byte> bytes_;
  size_t used_ = 0;
  size_t last_record_ = 0;
};

std::vector<Link> add_leaves(Blocks& blocks, const struct_ext2_filsys& filesystem,
                             const Directory& directory) {
  struct Hashed {
    ext2_dirhash_t hash;
    const decltype(Directory::entries)::value_type* entry;
  };
  std::vector<Hashed> names;
  names.reserve(directory.entries.size());
  for (const auto& entry : directory.entries) {
    names.push_back({0, &entry});
    ext2fs_dirhash(EXT2_HASH_HALF_MD4_UNSIGNED, entry.first.data(), static_cast<int>(entry.first.size()),
                   filesystem.super->s_hash_seed, &names.back().hash, nullptr);
  }
  std::stable_sort(names.begin(), names.end(),
                   [](const Hashed& a, const Hashed& b) { return a.hash < b.hash; });

  std::vector<Link> leaves;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto& [name, entry] = *names[i].entry;
    if (i == 0 || !blocks.fits(name)) {
      // The low bit says that the names with this hash begin in the leaf before.
      const bool continued = i > 0 && names[i - 1].hash == names[i].hash;
      leaves.push_back({names[i].hash | (continued ? 1U : 0U), blocks.start_block()});
    }
    blocks.add_record(name, entry);
  }
  return leaves;
}

std::vector<Link> add_inner_nodes(Blocks& blocks, std::span<const Link> leaves) {
  std::vector<Link> nodes;
  while (!leaves.empty()) {
    const auto links = leaves.first(std::min(leaves.size(), link_capacity(kNodeLinksOffset)));
    nodes.push_back({links.front().hash, blocks.start_block()});
    blocks.add_record("", {});
    blocks.put_links(nodes.back().block, kNodeLinksOffset, links);
    leaves = leaves.subspan(links.size());
  }
  return nodes;
}

}  // namespace

std::vector<std::byte> encode_directory(const struct_ext2_filsys& filesystem, InodeNumber self,
                                        const Directory& directory) {
  Blocks blocks;
  blocks.start_block();
  blocks.add_record(".", {self, EXT2_FT_DIR});
  blocks.add_record("..", {directory.parent, EXT2_FT_DIR});

  size_t plain_bytes = record_bytes(".") + record_bytes("..");
  for (const auto& [name, entry] : directory.entries) plain_bytes += record_bytes(name);
  if (plain_bytes <= kBlockBytes) {
    for (const auto& [name, entry] : directory.entries) blocks.add_record(name, entry);
    return blocks.take();
  }

  std::vector<Link> links = add_leaves(blocks, filesystem, directory);
  const bool deep = links.size() > link_capacity(kRootLinksOffset);
  if (deep) links = add_inner_nodes(blocks, links);
  if (links.size() > link_capacity(kRootLinksOffset)) {
    fail(ErrorCode::kDamaged, "a directory has {} entries, which is more than ext4 can index",
         directory.entries.size());
  }
  blocks.put_root(links, deep ? 1 : 0);
  return blocks.take();
}

}  // namespace aenv::image
