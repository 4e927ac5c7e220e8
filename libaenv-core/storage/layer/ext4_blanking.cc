#include "storage/layer/ext4_blanking.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "storage/layer/crc32c.h"

namespace aenv::layer {
namespace {

constexpr uint32_t kAttributeBlockMagic = 0xea020000;
constexpr size_t kDirectoryEntryHeaderBytes = 8;
// A new name has to fall in one block's share of the hashes, which is smaller in a larger directory.
constexpr int kMaxNameAttempts = 1 << 18;

uint8_t byte_in(ByteView block, size_t at) { return std::to_integer<uint8_t>(block[at]); }

// Half MD4 has three rounds of eight steps. Each digit of kOrder is the index of the word that a step takes.
void mix_half_md4(std::array<uint32_t, 4>& state, const std::array<uint32_t, 8>& words) {
  constexpr std::string_view kOrder = "012345671357024637261504";
  constexpr std::array<int, 12> kShifts{3, 7, 11, 19, 3, 5, 9, 13, 3, 9, 11, 15};
  auto [a, b, c, d] = state;
  for (size_t step = 0; step < kOrder.size(); ++step) {
    const size_t round = step / 8;
    const uint32_t mixed = round == 0   ? (b & c) | (~b & d)
                           : round == 1 ? ((b & c) | (b & d) | (c & d)) + 0x5a827999
                                        : (b ^ c ^ d) + 0x6ed9eba1;
    const uint32_t sum = a + mixed + words[static_cast<size_t>(kOrder[step] - '0')];
    a = std::exchange(d, std::exchange(c, std::exchange(b, std::rotl(sum, kShifts[round * 4 + step % 4]))));
  }
  state = {state[0] + a, state[1] + b, state[2] + c, state[3] + d};
}

// Returns where the names of a directory block's live entries lie, or nullopt for any other kind of block.
std::optional<std::vector<ByteRange>> names_in_directory(ByteView block) {
  constexpr uint8_t kMaxFileType = 7, kChecksumEntryType = 0xde;
  std::vector<ByteRange> names;
  for (size_t at = 0; at < block.size();) {
    if (block.size() - at < kDirectoryEntryHeaderBytes) return std::nullopt;
    const size_t entry_bytes = load_le<uint16_t>(&block[at + 4]);
    const ByteRange name{at + kDirectoryEntryHeaderBytes, byte_in(block, at + 6)};
    const uint8_t type = byte_in(block, at + 7);
    if (entry_bytes % 4 != 0 || name.end_bytes() > at + entry_bytes || at + entry_bytes > block.size() ||
        (type > kMaxFileType && type != kChecksumEntryType))
      return std::nullopt;
    if (load_le<uint32_t>(&block[at]) != 0) {
      const std::string_view text = as_text(block.subspan(name.offset_bytes, name.length_bytes));
      if (text.empty() || text.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos)
        return std::nullopt;
      names.push_back(name);
    }
    at += entry_bytes;
  }
  return names;
}

// Each entry of a block of extended attributes has a hash of its name and value, and the block has a hash of
// those hashes.
void rehash_attributes(MutableBytes block) {
  constexpr size_t kHeaderBytes = 32, kEntryBytes = 16, kHashAt = 12;
  uint32_t block_hash = 0;
  for (size_t at = kHeaderBytes; at + kEntryBytes <= block.size() && load_le<uint32_t>(&block[at]) != 0;) {
    const size_t name_bytes = byte_in(block, at);
    const size_t value_at = load_le<uint16_t>(&block[at + 2]);
    const size_t value_end = value_at + round_up(load_le<uint32_t>(&block[at + 8]), 4);
    const bool has_own_inode = load_le<uint32_t>(&block[at + 4]) != 0;
    if (has_own_inode || at + kEntryBytes + name_bytes > block.size() || value_end > block.size()) return;
    uint32_t hash = 0;
    for (size_t i = 0; i < name_bytes; ++i) hash = std::rotl(hash, 5) ^ byte_in(block, at + kEntryBytes + i);
    for (size_t word = value_at; word < value_end; word += 4)
      hash = std::rotl(hash, 16) ^ load_le<uint32_t>(&block[word]);
    store_le(&block[at + kHashAt], hash);
    block_hash = std::rotl(block_hash, 16) ^ hash;
    at += round_up(kEntryBytes + name_bytes, 4);
  }
  store_le(&block[kHashAt], block_hash);
}

}  // namespace

uint32_t ext4_name_hash(std::string_view name, const std::array<uint32_t, 4>& seed, bool is_signed) {
  std::array<uint32_t, 4> state = seed;
  if (seed == std::array<uint32_t, 4>{}) state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
  std::array<uint32_t, 8> words{};
  for (; !name.empty(); name.remove_prefix(std::min(name.size(), sizeof words))) {
    words.fill(static_cast<uint32_t>(name.size()) * 0x01010101);
    for (size_t i = 0; i < std::min(name.size(), sizeof words); ++i) {
      const int byte = is_signed ? int{static_cast<int8_t>(name[i])} : int{static_cast<uint8_t>(name[i])};
      words[i / 4] = (words[i / 4] << 8) + static_cast<uint32_t>(byte);
    }
    mix_half_md4(state, words);
  }
  return state[1] & ~uint32_t{1};
}

Ext4Blanker::Ext4Blanker(const ReadDisk& read) {
  enum : size_t {
    kShiftAt = 0x18,
    kSignatureAt = 0x38,
    kFeaturesAt = 0x64,
    kSeedAt = 0xec,
    kFlagsAt = 0x160
  };
  constexpr uint32_t kMetadataChecksums = 0x400, kUnsignedHash = 2;
  std::array<std::byte, kKiB> superblock{};
  read(kKiB, superblock);
  const auto shift = load_le<uint32_t>(&superblock[kShiftAt]);
  if (load_le<uint16_t>(&superblock[kSignatureAt]) != 0xef53 || shift > 2) return;
  block_bytes_ = uint32_t{kKiB} << shift;
  has_checksums_ = (load_le<uint32_t>(&superblock[kFeaturesAt]) & kMetadataChecksums) != 0;
  has_signed_hash_ = (load_le<uint32_t>(&superblock[kFlagsAt]) & kUnsignedHash) == 0;
  for (size_t i = 0; i < hash_seed_.size(); ++i)
    hash_seed_[i] = load_le<uint32_t>(&superblock[kSeedAt + 4 * i]);
}

bool Ext4Blanker::looks_like_metadata(ByteView block) {
  constexpr size_t kExtentBytes = 12;
  const bool is_extent_node = load_le<uint16_t>(block.data()) == 0xf30a &&
                              load_le<uint16_t>(&block[4]) == block.size() / kExtentBytes - 1;
  return is_extent_node || load_le<uint32_t>(block.data()) == kAttributeBlockMagic ||
         names_in_directory(block).has_value();
}

uint32_t Ext4Blanker::hash_of(ByteView name) const {
  return ext4_name_hash(as_text(name), hash_seed_, has_signed_hash_);
}

// All of ext4's and the journal's checksums are CRC-32C. A span's last four bytes can be chosen so that the
// span has the same CRC as before, and then so has everything that contains it, wherever that sum is stored.
void Ext4Blanker::fill(MutableBytes span, ByteView original) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  constexpr size_t kSumBytes = sizeof(uint32_t);
  const auto suits_a_name = [](std::byte byte) { return byte != std::byte{0} && byte != std::byte{'/'}; };
  for (int attempt = 0; attempt < 100; ++attempt) {
    for (std::byte& byte : span) byte = static_cast<std::byte>(kLetters[random_() % kLetters.size()]);
    if (!has_checksums_ || span.size() < kSumBytes) return;
    const size_t last = span.size() - kSumBytes;
    store_le(&span[last], load_le<uint32_t>(&original[last]) ^ raw_crc32c(0, original.first(last)) ^
                              raw_crc32c(0, span.first(last)));
    if (std::ranges::all_of(span, suits_a_name)) return;
  }
}

// Tries names until the hash of one is in the range. Failing that it takes the nearest, since the range that
// the index allows is wider than the range of the names in a block.
void Ext4Blanker::blank_name(MutableBytes name, const std::vector<ByteRange>& spans, uint32_t min_hash,
                             uint32_t max_hash) {
  const std::vector<std::byte> original(name.begin(), name.end());
  std::vector<std::byte> candidate = original;
  uint64_t best_distance = UINT64_MAX;
  for (int attempt = 0; attempt < kMaxNameAttempts && best_distance > 0; ++attempt) {
    for (const auto& [at, size] : spans)
      fill(MutableBytes(candidate).subspan(at, size), ByteView(original).subspan(at, size));
    const uint32_t hash = hash_of(candidate);
    const uint32_t distance = hash < min_hash ? min_hash - hash : hash - std::min(hash, max_hash);
    if (distance >= best_distance) continue;
    best_distance = distance;
    std::ranges::copy(candidate, name.begin());
  }
}

void Ext4Blanker::blank_directory(MutableBytes block, const std::vector<ByteRange>& names,
                                  const std::vector<ByteRange>& spans) {
  uint32_t min_hash = UINT32_MAX, max_hash = 0;
  for (const auto& [at, size] : names) {
    const ByteView name = block.subspan(at, size);
    // The block that has "." is no leaf of an index, so it may hold any name.
    const bool is_first_block = as_text(name) == ".";
    min_hash = is_first_block ? 0 : std::min(min_hash, hash_of(name));
    max_hash = is_first_block ? UINT32_MAX : std::max(max_hash, hash_of(name));
  }
  for (const ByteRange& name : names) {
    std::vector<ByteRange> parts = intersect(spans, name);
    for (ByteRange& part : parts) part.offset_bytes -= name.offset_bytes;
    if (!parts.empty())
      blank_name(block.subspan(name.offset_bytes, name.length_bytes), parts, min_hash, max_hash);
  }
}

void Ext4Blanker::blank_metadata(MutableBytes block, const std::vector<ByteRange>& spans) {
  const std::vector<std::byte> original(block.begin(), block.end());
  const auto names = names_in_directory(block);
  for (const ByteRange& span : spans) {
    // In a directory, this leaves for the loop only what remains of deleted entries.
    if (names && !intersect(*names, span).empty()) continue;
    fill(block.subspan(span.offset_bytes, span.length_bytes),
         ByteView(original).subspan(span.offset_bytes, span.length_bytes));
  }
  if (names) blank_directory(block, *names, spans);
  // New hashes would invalidate the checksums. Only e2fsck compares these hashes, while the kernel checks the
  // sums.
  if (!has_checksums_ && load_le<uint32_t>(block.data()) == kAttributeBlockMagic) rehash_attributes(block);
}

}  // namespace aenv::layer
