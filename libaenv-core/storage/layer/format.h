#pragma once

// The bytes of an LSMT file. aenv-layer(5) describes them.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "storage/layer/extent.h"
#include "storage/layer/uuid.h"

namespace aenv::layer {

constexpr uint64_t kHeaderBytes = 4096;
constexpr uint64_t kEntryBytes = 16;
constexpr Sector kFirstDataSector = Sector::floor(kHeaderBytes);
// The longest entry that we write: the limit of an entry's length field, rounded down to whole pages.
constexpr Sector kMaxEntryLength{16376};
constexpr uint64_t kMaxDiskBytes = ((uint64_t{1} << 50) - 1) * kSectorBytes;
constexpr uint64_t kMaxEntries = 128'000'000;
// containerd/overlaybd refuses a sealed layer with more index entries than this.
constexpr uint64_t kMaxPortableEntries = 1'000'000;

// A header or a trailer.
struct Header {
  static constexpr uint32_t kIsHeader = 1 << 0;
  static constexpr uint32_t kIsData = 1 << 1;
  static constexpr uint32_t kIsSealed = 1 << 2;

  uint32_t flags = 0;
  uint64_t index_offset_bytes = 0;
  uint64_t index_entries = 0;  // padding included
  uint64_t virtual_size_bytes = 0;
  Uuid uuid;
  Uuid parent_uuid;
  std::string user_tag;  // untrusted text

  [[nodiscard]] bool has(uint32_t wanted) const { return (flags & wanted) == wanted; }
};

using HeaderBlock = std::array<std::byte, kHeaderBytes>;
HeaderBlock encode_header(const Header& header);
// Returns nullopt if the block does not begin with the magic numbers.
std::optional<Header> decode_header(const HeaderBlock& block);

// Appends as many entries as the extent's length needs.
void encode_extent(const Extent& extent, std::vector<std::byte>& entries);
// Appends an entry that readers skip.
void encode_padding(std::vector<std::byte>& entries);
// Returns nullopt for a padding entry.
std::optional<Extent> decode_entry(const std::byte* entry);

// Whether an entry points inside the data of a file, which ends at `data_end`.
bool lies_in_data(const Extent& extent, Sector data_end);

// The bytes that seal a file whose data ends at `data_end`: the index, then a trailer with the size and UUIDs
// of `header`.
std::vector<std::byte> encode_seal(std::span<const Extent> extents, Sector data_end, Header header);

// Where to put data for `offset` in a file that ends at `file_end`, so that whole pages of the disk are whole
// pages of the file.
Sector place_data(Sector file_end, Sector offset, Sector length);

// Throws kUsage, with EINVAL, unless the range lies inside a disk of `size_bytes`.
void check_range(uint64_t offset_bytes, uint64_t length_bytes, uint64_t size_bytes);

}  // namespace aenv::layer
