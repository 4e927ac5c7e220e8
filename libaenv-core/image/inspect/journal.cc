#include "image/inspect/journal.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "storage/layer/crc32c.h"

// Every number in a journal is big-endian. Each of the journal's control blocks begins with the magic number,
// a type and a transaction's sequence number.
namespace aenv::inspect {
namespace {

enum BlockType : uint32_t { kDescriptor = 1, kCommit = 2, kSuperblockV1 = 3, kSuperblockV2 = 4, kRevoke = 5 };
constexpr size_t kTypeAt = 4;
constexpr size_t kSequenceAt = 8;
constexpr size_t kBodyAt = 12;

constexpr size_t kBlockSizeAt = 0x0c;
constexpr size_t kLengthAt = 0x10;
constexpr size_t kFirstAt = 0x14;
constexpr size_t kStartSequenceAt = 0x18;
constexpr size_t kStartAt = 0x1c;
constexpr size_t kFeaturesAt = 0x28;
constexpr size_t kUuidAt = 0x30;
constexpr size_t kUuidBytes = 16;
constexpr size_t kCommitChecksumAt = 0x10;

enum Feature : uint32_t { kRevokes = 1, k64Bit = 2, kAsyncCommit = 4, kChecksumV2 = 8, kChecksumV3 = 16 };
constexpr uint32_t kKnownFeatures = kRevokes | k64Bit | kAsyncCommit | kChecksumV2 | kChecksumV3;
enum TagFlag : uint32_t { kEscaped = 1, kSameUuid = 2, kLastTag = 8 };

class Replayer {
 public:
  explicit Replayer(const JournalFile& journal) : journal_(journal), block_(journal.block_bytes) {}

  std::map<uint64_t, JournalCopy> run() {
    if (!read_superblock()) return {};
    // The log ends at the first block that does not continue it. It cannot be longer than the journal.
    while (blocks_passed_ < end_) {
      journal_.read_block(take_position(), block_);
      if (word(0) != kJournalMagic || word(kSequenceAt) != sequence_ || !take_block()) break;
    }
    return std::move(committed_);
  }

 private:
  [[nodiscard]] uint32_t word(size_t at) const { return load_be<uint32_t>(&block_[at]); }
  [[nodiscard]] bool has(uint32_t any_of) const { return (features_ & any_of) != 0; }
  [[nodiscard]] bool has_checksums() const { return has(kChecksumV2 | kChecksumV3); }
  // Descriptor and revoke blocks end with their checksum.
  [[nodiscard]] size_t body_end() const { return block_.size() - (has_checksums() ? sizeof(uint32_t) : 0); }

  // Returns false if the log is empty.
  bool read_superblock() {
    journal_.read_block(0, block_);
    if (word(0) != kJournalMagic || (word(kTypeAt) != kSuperblockV1 && word(kTypeAt) != kSuperblockV2)) {
      fail(ErrorCode::kDamaged, "the journal has no superblock");
    }
    first_ = word(kFirstAt);
    end_ = word(kLengthAt);
    position_ = word(kStartAt);
    sequence_ = word(kStartSequenceAt);
    features_ = word(kTypeAt) == kSuperblockV2 ? word(kFeaturesAt) : 0;
    checksum_seed_ = layer::raw_crc32c(~0U, ByteView(block_).subspan(kUuidAt, kUuidBytes));
    if (position_ == 0) return false;
    if (word(kBlockSizeAt) != block_.size() || end_ > journal_.block_count || first_ == 0 ||
        position_ < first_ || position_ >= end_) {
      fail(ErrorCode::kDamaged, "the journal's superblock does not fit the journal");
    }
    if (has(~kKnownFeatures)) {
      fail(ErrorCode::kFailed, "the journal has features ({:#x}) that only e2fsck or a mount can replay",
           features_ & ~kKnownFeatures);
    }
    return true;
  }

  uint32_t take_position() {
    ++blocks_passed_;
    return std::exchange(position_, position_ + 1 == end_ ? first_ : position_ + 1);
  }

  bool checksum_matches(size_t at) {
    if (!has_checksums()) return true;
    const uint32_t stored = word(at);
    store_be(&block_[at], uint32_t{0});
    return stored == layer::raw_crc32c(checksum_seed_, block_);
  }

  // Processes the block in `block_`. Returns false if that block ends the log.
  bool take_block() {
    const uint32_t type = word(kTypeAt);
    if (type != kDescriptor && type != kRevoke && type != kCommit) return false;
    if (!checksum_matches(type == kCommit ? kCommitChecksumAt : body_end())) return false;
    if (type == kDescriptor) take_descriptor();
    if (type == kRevoke) take_revocations();
    if (type == kCommit) commit();
    return true;
  }

  // Each tag says to which block of the filesystem one of the following journal blocks belongs.
  void take_descriptor() {
    const size_t tag_bytes =
        has(kChecksumV3) ? 16U : 8U + (has(k64Bit) ? 4U : 0U) + (has(kChecksumV2) ? 2U : 0U);
    for (size_t at = kBodyAt; at + tag_bytes <= body_end();) {
      const uint32_t flags = word(at + 4) & 0xffff;
      const uint64_t target_block = word(at) | (has(k64Bit) ? uint64_t{word(at + 8)} << 32 : 0);
      written_[target_block] = {take_position(), (flags & kEscaped) != 0};
      if ((flags & kLastTag) != 0) break;
      at += tag_bytes + ((flags & kSameUuid) != 0 ? 0 : kUuidBytes);
    }
  }

  void take_revocations() {
    const size_t end = word(kBodyAt);
    const size_t step = has(k64Bit) ? sizeof(uint64_t) : sizeof(uint32_t);
    for (size_t at = kBodyAt + sizeof(uint32_t); at + step <= std::min(end, body_end()); at += step) {
      revoked_.push_back(has(k64Bit) ? load_be<uint64_t>(&block_[at]) : word(at));
    }
  }

  // A revocation cancels the copies in its own transaction and in earlier ones.
  void commit() {
    for (const auto& [target_block, copy] : std::exchange(written_, {})) committed_[target_block] = copy;
    for (const uint64_t target_block : std::exchange(revoked_, {})) committed_.erase(target_block);
    ++sequence_;
  }

  const JournalFile& journal_;
  std::vector<std::byte> block_;
  uint32_t features_ = 0;
  uint32_t checksum_seed_ = 0;
  uint32_t first_ = 0;  // the log wraps from `end_` to here
  uint32_t end_ = 0;
  uint32_t position_ = 0;
  uint64_t blocks_passed_ = 0;
  uint32_t sequence_ = 0;
  std::map<uint64_t, JournalCopy> written_;  // the blocks of the transaction that is not yet committed
  std::vector<uint64_t> revoked_;
  std::map<uint64_t, JournalCopy> committed_;
};

}  // namespace

std::map<uint64_t, JournalCopy> replay_journal(const JournalFile& journal) { return Replayer(journal).run(); }

}  // namespace aenv::inspect
