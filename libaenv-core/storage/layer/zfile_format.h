#pragma once

// The bytes of a ZFile: header | compressed blocks | table of their lengths | trailer.

#include <array>
#include <string_view>

#include "base/bytes.h"

namespace aenv::layer {

// The numbers are the ones that the file stores.
enum class Compression : uint8_t { kLz4 = 1, kZstd = 2 };
std::string_view name_of(Compression compression);

// A header or a trailer.
struct ZFileHeader {
  static constexpr uint64_t kBytes = 512;
  static constexpr uint64_t kIsHeader = 1 << 0;
  static constexpr uint64_t kIsData = 1 << 1;
  static constexpr uint64_t kIsSealed = 1 << 2;
  static constexpr uint64_t kIsComplete = 1 << 3;    // the header has all of the trailer's information
  static constexpr uint64_t kHasChecksums = 1 << 4;  // the header and the table have checksums
  using Block = std::array<std::byte, kBytes>;

  uint64_t flags = 0;  // old writers left garbage in the other bits
  uint64_t table_offset_bytes = 0;
  uint64_t block_count = 0;
  uint64_t original_size_bytes = 0;
  uint32_t table_crc = 0;
  uint32_t block_bytes = 0;
  Compression compression{};  // not validated by `decode`, so it may have any value
  bool uses_dictionary = false;
  uint32_t dictionary_bytes = 0;
  bool block_crcs = false;

  [[nodiscard]] bool has(uint64_t wanted) const { return (flags & wanted) == wanted; }

  static bool has_magic(ByteView start);
  static bool checksum_matches(const Block& block);
  static ZFileHeader decode(const Block& block);
  [[nodiscard]] Block encode() const;
};

constexpr uint32_t kZFileCrcBytes = 4;
uint32_t zfile_block_crc(ByteView compressed);

}  // namespace aenv::layer
