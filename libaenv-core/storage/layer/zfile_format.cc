#include "storage/layer/zfile_format.h"

#include "storage/layer/crc32c.h"

namespace aenv::layer {
namespace {

constexpr std::string_view kZfileMagic{"ZFile\x00\x01\x00tuji.yyf@Alibaba", 24};
constexpr uint32_t kZfileStructBytes = 96;
constexpr size_t kZfileSizeAt = 24;
constexpr size_t kChecksumAt = 28;
constexpr size_t kZfileFlagsAt = 32;
constexpr size_t kTableOffsetAt = 40;
constexpr size_t kZfileBlockCountAt = 48;
constexpr size_t kOriginalSizeAt = 56;
constexpr size_t kTableCrcAt = 64;
constexpr size_t kBlockBytesAt = 72;
constexpr size_t kCompressionAt = 76;
constexpr size_t kUsesDictionaryAt = 78;
constexpr size_t kDictionaryBytesAt = 84;
constexpr size_t kBlockCrcsAt = 88;
constexpr uint32_t kBlockCrcSeed = 100007;

uint32_t checksum_of(ZFileHeader::Block block) {
  store_le(&block[kChecksumAt], uint32_t{0});
  return raw_crc32c(0, block);
}

}  // namespace

std::string_view name_of(Compression compression) {
  return compression == Compression::kLz4 ? "lz4" : "zstd";
}

bool ZFileHeader::has_magic(ByteView start) { return as_text(start).starts_with(kZfileMagic); }

bool ZFileHeader::checksum_matches(const Block& block) {
  return !decode(block).has(kHasChecksums) || load_le<uint32_t>(&block[kChecksumAt]) == checksum_of(block);
}

ZFileHeader ZFileHeader::decode(const Block& block) {
  return {.flags = load_le<uint64_t>(&block[kZfileFlagsAt]),
          .table_offset_bytes = load_le<uint64_t>(&block[kTableOffsetAt]),
          .block_count = load_le<uint64_t>(&block[kZfileBlockCountAt]),
          .original_size_bytes = load_le<uint64_t>(&block[kOriginalSizeAt]),
          .table_crc = load_le<uint32_t>(&block[kTableCrcAt]),
          .block_bytes = load_le<uint32_t>(&block[kBlockBytesAt]),
          .compression = static_cast<Compression>(block[kCompressionAt]),
          .uses_dictionary = block[kUsesDictionaryAt] != std::byte{0},
          .dictionary_bytes = load_le<uint32_t>(&block[kDictionaryBytesAt]),
          .block_crcs = block[kBlockCrcsAt] != std::byte{0}};
}

ZFileHeader::Block ZFileHeader::encode() const {
  Block block{};
  std::memcpy(block.data(), kZfileMagic.data(), kZfileMagic.size());
  store_le(&block[kZfileSizeAt], kZfileStructBytes);
  store_le(&block[kZfileFlagsAt], flags);
  store_le(&block[kTableOffsetAt], table_offset_bytes);
  store_le(&block[kZfileBlockCountAt], block_count);
  store_le(&block[kOriginalSizeAt], original_size_bytes);
  store_le(&block[kTableCrcAt], table_crc);
  store_le(&block[kBlockBytesAt], block_bytes);
  block[kCompressionAt] = static_cast<std::byte>(compression);
  block[kUsesDictionaryAt] = static_cast<std::byte>(uses_dictionary);
  store_le(&block[kDictionaryBytesAt], dictionary_bytes);
  block[kBlockCrcsAt] = static_cast<std::byte>(block_crcs);
  store_le(&block[kChecksumAt], checksum_of(block));
  return block;
}

uint32_t zfile_block_crc(ByteView compressed) { return raw_crc32c(kBlockCrcSeed, compressed); }

}  // namespace aenv::layer
