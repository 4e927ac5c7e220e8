#include "storage/layer/ext4_bitmaps.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace aenv::layer {
namespace {

constexpr uint64_t kSuperblockAt = 1024;
enum SuperblockField : size_t {
  kBlockCountAt = 0x04,
  kFirstBlockAt = 0x14,
  kBlockShiftAt = 0x18,
  kBlocksPerGroupAt = 0x20,
  kInodesPerGroupAt = 0x28,
  kMagicAt = 0x38,
  kStateAt = 0x3a,
  kInodeBytesAt = 0x58,
  kCompatibleAt = 0x5c,
  kIncompatibleAt = 0x60,
  kReadOnlyCompatibleAt = 0x64,
  kJournalCopyKindAt = 0xfd,
  kDescriptorBytesAt = 0xfe,
  kFirstMetaGroupAt = 0x104,
  kJournalCopyAt = 0x10c,
  kBlockCountHighAt = 0x150,
};
constexpr uint16_t kExt4Magic = 0xef53;
enum State : uint16_t { kClean = 1, kHasErrors = 2 };
enum Compatible : uint32_t { kSparseSuper2 = 0x200 };
enum Incompatible : uint32_t { kNeedsReplay = 4, kIsJournalDevice = 8, kMetaGroups = 0x10, k64Bit = 0x80 };
enum ReadOnlyCompatible : uint32_t { kSparseSuper = 1, kClusters = 0x200 };
constexpr uint32_t kMaxBlockShift = 6;
constexpr size_t kJournalCopyBytes = 60;

enum DescriptorField : size_t {
  kBitmapAt = 0,
  kInodeBitmapAt = 4,
  kInodeTableAt = 8,
  kGroupFlagsAt = 0x12,
  kBitmapHighAt = 0x20,  // the other two high halves follow in the same order
};
constexpr uint32_t kShortDescriptorBytes = 32;
constexpr uint16_t kBitmapUninitialized = 2;

bool is_power_of(uint64_t base, uint64_t number) {
  while (number % base == 0) number /= base;
  return number == 1;
}

// Appends the blocks whose bits are clear.
void add_free(ByteView bitmap, uint64_t first_block, uint64_t count, uint32_t block_bytes,
              std::vector<ByteRange>& ranges) {
  constexpr uint64_t kWordBits = 64;
  for (uint64_t bit = 0; bit < count;) {
    const uint64_t rest = load_le<uint64_t>(&bitmap[bit / kWordBits * sizeof(uint64_t)]) >> bit % kWordBits;
    const bool used = (rest & 1) != 0;
    const uint64_t run =
        std::min({static_cast<uint64_t>(used ? std::countr_one(rest) : std::countr_zero(rest)),
                  kWordBits - bit % kWordBits, count - bit});
    const uint64_t offset_bytes = (first_block + bit) * block_bytes;
    bit += run;
    if (used) continue;
    if (ranges.empty() || ranges.back().end_bytes() != offset_bytes) ranges.push_back({offset_bytes, 0});
    ranges.back().length_bytes += run * block_bytes;
  }
}

}  // namespace

std::optional<Ext4Bitmaps> Ext4Bitmaps::open(ReadDisk read, uint64_t disk_bytes) {
  Ext4Bitmaps bitmaps(std::move(read));
  if (disk_bytes < kSuperblockAt + bitmaps.superblock_.size()) return std::nullopt;
  bitmaps.read_(kSuperblockAt, bitmaps.superblock_);
  if (!bitmaps.is_known(disk_bytes)) return std::nullopt;
  return bitmaps;
}

bool Ext4Bitmaps::is_known(uint64_t disk_bytes) const {
  if (field<uint16_t>(kMagicAt) != kExt4Magic || (field<uint16_t>(kStateAt) & kHasErrors) != 0 ||
      field<uint32_t>(kBlockShiftAt) > kMaxBlockShift || has(kIncompatibleAt, kIsJournalDevice) ||
      has(kReadOnlyCompatibleAt, kClusters) || has(kCompatibleAt, kSparseSuper2)) {
    return false;
  }
  return field<uint32_t>(kBlocksPerGroupAt) == block_bytes() * 8 &&
         field<uint32_t>(kFirstBlockAt) == kSuperblockAt / block_bytes() &&
         block_count() <= disk_bytes / block_bytes() && std::has_single_bit(descriptor_bytes()) &&
         descriptor_bytes() >= kShortDescriptorBytes && descriptor_bytes() <= block_bytes();
}

bool Ext4Bitmaps::has(size_t features_at, uint32_t any_of) const {
  return (field<uint32_t>(features_at) & any_of) != 0;
}

uint32_t Ext4Bitmaps::block_bytes() const { return uint32_t{1024} << field<uint32_t>(kBlockShiftAt); }
bool Ext4Bitmaps::is_consistent() const { return field<uint16_t>(kStateAt) == kClean; }
bool Ext4Bitmaps::needs_replay() const { return has(kIncompatibleAt, kNeedsReplay); }

ByteView Ext4Bitmaps::journal_extents() const {
  if (superblock_[kJournalCopyKindAt] != std::byte{1}) return {};
  return ByteView(superblock_).subspan(kJournalCopyAt, kJournalCopyBytes);
}

uint64_t Ext4Bitmaps::block_count() const {
  const uint64_t high = has(kIncompatibleAt, k64Bit) ? field<uint32_t>(kBlockCountHighAt) : 0;
  return high << 32 | field<uint32_t>(kBlockCountAt);
}

uint32_t Ext4Bitmaps::descriptor_bytes() const {
  return has(kIncompatibleAt, k64Bit) ? field<uint16_t>(kDescriptorBytesAt) : kShortDescriptorBytes;
}

uint64_t Ext4Bitmaps::first_block_of(uint64_t group) const {
  return field<uint32_t>(kFirstBlockAt) + group * field<uint32_t>(kBlocksPerGroupAt);
}

// The group descriptors follow the superblock. With the meta_bg feature, which a filesystem gets when it
// grows far, each later block of descriptors lies in the first group that it describes, after that group's
// copy of the superblock if there is one.
uint64_t Ext4Bitmaps::descriptor_block(uint64_t index) const {
  if (index == 0 || !has(kIncompatibleAt, kMetaGroups) || index < field<uint32_t>(kFirstMetaGroupAt))
    return first_block_of(0) + 1 + index;
  const uint64_t group = index * (block_bytes() / descriptor_bytes());
  const bool has_superblock = !has(kReadOnlyCompatibleAt, kSparseSuper) || is_power_of(3, group) ||
                              is_power_of(5, group) || is_power_of(7, group);
  return first_block_of(group) + (has_superblock ? 1 : 0);
}

void Ext4Bitmaps::read_block(uint64_t block, MutableBytes buffer) const {
  if (block <= first_block_of(0) || block >= block_count())
    fail(ErrorCode::kDamaged, "the filesystem has a table at the impossible block {}", block);
  read_(block * block_bytes(), buffer);
}

std::vector<ByteRange> Ext4Bitmaps::table_ranges() const {
  const uint64_t per_block = block_bytes() / descriptor_bytes();
  const uint64_t table_bytes = uint64_t{field<uint32_t>(kInodesPerGroupAt)} * field<uint16_t>(kInodeBytesAt);
  std::vector<std::byte> descriptors(block_bytes());
  std::vector<ByteRange> ranges{{0, (first_block_of(0) + 1) * block_bytes()}};
  for (uint64_t group = 0; first_block_of(group) < block_count(); ++group) {
    if (group % per_block == 0) {
      read_block(descriptor_block(group / per_block), descriptors);
      ranges.push_back({descriptor_block(group / per_block) * block_bytes(), block_bytes()});
    }
    for (const size_t at : {kBitmapAt, kInodeBitmapAt, kInodeTableAt}) {
      const std::byte* low = &descriptors[group % per_block * descriptor_bytes() + at];
      const uint64_t high =
          descriptor_bytes() > kShortDescriptorBytes ? load_le<uint32_t>(low + kBitmapHighAt) : 0;
      const uint64_t block = high << 32 | load_le<uint32_t>(low);
      if (block >= block_count()) continue;
      ranges.push_back({block * block_bytes(), at == kInodeTableAt ? table_bytes : block_bytes()});
    }
  }
  return ranges;
}

std::vector<ByteRange> Ext4Bitmaps::free_ranges() const {
  const uint64_t per_block = block_bytes() / descriptor_bytes();
  std::vector<std::byte> descriptors(block_bytes());
  std::vector<std::byte> bitmap(block_bytes());
  std::vector<ByteRange> ranges;
  for (uint64_t group = 0; first_block_of(group) < block_count(); ++group) {
    if (group % per_block == 0) read_block(descriptor_block(group / per_block), descriptors);
    const std::byte* descriptor = &descriptors[group % per_block * descriptor_bytes()];
    if ((load_le<uint16_t>(descriptor + kGroupFlagsAt) & kBitmapUninitialized) != 0) continue;
    const uint64_t high =
        descriptor_bytes() > kShortDescriptorBytes ? load_le<uint32_t>(descriptor + kBitmapHighAt) : 0;
    read_block(high << 32 | load_le<uint32_t>(descriptor + kBitmapAt), bitmap);
    const uint64_t first = first_block_of(group);
    add_free(bitmap, first, std::min(first_block_of(group + 1), block_count()) - first, block_bytes(),
             ranges);
  }
  return ranges;
}

}  // namespace aenv::layer
