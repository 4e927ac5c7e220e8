#include "image/inspect/free_space.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "image/inspect/journal.h"
#include "storage/layer/ext4_bitmaps.h"

namespace aenv::inspect {
namespace {

using layer::Ext4Bitmaps;

// A node of an extent tree is a header and entries, all of one size.
constexpr size_t kEntryBytes = 12;
constexpr uint16_t kNodeMagic = 0xf30a;

// Where the journal's blocks lie on the disk.
class JournalMap {
 public:
  JournalMap(const layer::Stack& stack, const Ext4Bitmaps& filesystem)
      : stack_(stack), block_bytes_(filesystem.block_bytes()) {
    add_node(filesystem.journal_extents(), true);
  }

  [[nodiscard]] JournalFile file() const {
    return {block_bytes_, block_count_, [this](uint32_t block, MutableBytes buffer) {
              if (block >= block_count_) damaged();
              const auto run = std::prev(starts_.upper_bound(block));
              stack_.read((run->second + block - run->first) * block_bytes_, buffer);
            }};
  }

  void add_ranges_to(std::vector<layer::ByteRange>& ranges) const {
    for (auto run = starts_.begin(); run != starts_.end(); ++run) {
      const uint64_t end = std::next(run) == starts_.end() ? block_count_ : std::next(run)->first;
      ranges.push_back({run->second * block_bytes_, (end - run->first) * block_bytes_});
    }
  }

 private:
  [[noreturn]] static void damaged() {
    fail(ErrorCode::kDamaged, "the filesystem's journal cannot be found");
  }

  // A journal has no holes, and few enough extents for a tree of two levels.
  void add_node(ByteView node, bool is_root) {
    if (node.size() < kEntryBytes || load_le<uint16_t>(node.data()) != kNodeMagic) damaged();
    const size_t count = load_le<uint16_t>(&node[2]);
    const uint16_t depth = load_le<uint16_t>(&node[6]);
    if (count >= node.size() / kEntryBytes || depth > (is_root ? 1 : 0)) damaged();
    for (size_t i = 1; i <= count; ++i) {
      const std::byte* entry = &node[i * kEntryBytes];
      if (load_le<uint32_t>(entry) != block_count_) damaged();
      if (depth == 0) {
        starts_[block_count_] = uint64_t{load_le<uint16_t>(entry + 6)} << 32 | load_le<uint32_t>(entry + 8);
        block_count_ += load_le<uint16_t>(entry + 4);
        if (block_count_ > stack_.size_bytes() / block_bytes_) damaged();
        continue;
      }
      std::vector<std::byte> leaf(block_bytes_);
      stack_.read(
          (uint64_t{load_le<uint16_t>(entry + 8)} << 32 | load_le<uint32_t>(entry + 4)) * block_bytes_, leaf);
      add_node(leaf, false);
    }
  }

  const layer::Stack& stack_;
  const uint32_t block_bytes_;
  // Maps each extent's first block in the journal to that block's number on the disk.
  std::map<uint64_t, uint64_t> starts_;
  uint64_t block_count_ = 0;
};

std::vector<layer::ByteRange> free_after_replay(const layer::Stack& stack, const Ext4Bitmaps& filesystem) {
  const JournalMap map(stack, filesystem);
  const JournalFile journal = map.file();
  const std::map<uint64_t, JournalCopy> copies = replay_journal(journal);
  std::vector<std::byte> block(journal.block_bytes);
  // Each read is of one whole block, or of the superblock, which lies within a single block.
  const auto read = [&](uint64_t offset_bytes, MutableBytes buffer) {
    const auto copy = copies.find(offset_bytes / block.size());
    if (copy == copies.end()) return stack.read(offset_bytes, buffer);
    journal.read_block(copy->second.journal_block, block);
    if (copy->second.escaped) store_be(block.data(), kJournalMagic);
    std::memcpy(buffer.data(), &block[offset_bytes % block.size()], buffer.size());
  };
  const auto replayed = Ext4Bitmaps::open(read, stack.size_bytes());
  if (!replayed || !replayed->is_consistent() || replayed->block_bytes() != block.size()) return {};
  return replayed->free_ranges();
}

std::optional<Ext4Bitmaps> bitmaps_on(const layer::Stack& stack) {
  return Ext4Bitmaps::open(
      [&](uint64_t offset_bytes, MutableBytes buffer) { stack.read(offset_bytes, buffer); },
      stack.size_bytes());
}

}  // namespace

std::vector<layer::ByteRange> fixed_structures(const layer::Stack& stack) {
  const auto filesystem = bitmaps_on(stack);
  if (!filesystem) return {};
  std::vector<layer::ByteRange> ranges = filesystem->table_ranges();
  // A filesystem from before ext4 may have a journal that is not made of extents.
  const ByteView root = filesystem->journal_extents();
  if (!root.empty() && load_le<uint16_t>(root.data()) == kNodeMagic)
    JournalMap(stack, *filesystem).add_ranges_to(ranges);
  return layer::coalesce(std::move(ranges));
}

std::vector<layer::ByteRange> free_space(const layer::Stack& stack) {
  const auto filesystem = bitmaps_on(stack);
  if (!filesystem || !filesystem->is_consistent()) return {};
  return filesystem->needs_replay() ? free_after_replay(stack, *filesystem) : filesystem->free_ranges();
}

}  // namespace aenv::inspect
