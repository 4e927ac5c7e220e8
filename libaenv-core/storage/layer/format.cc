#include "storage/layer/format.h"

#include "base/error.h"

namespace aenv::layer {
namespace {

constexpr std::string_view kMagic{
    "LSMT\x00\x01\x02\x00\x65\x7E\x63\xD2\x94\x44\x08\x4C\xA2\xD2\xC8\xEC\x4F\xCF\xAE\x8A", 24};
constexpr uint32_t kStructBytes = 390;
constexpr size_t kSizeAt = 24;
constexpr size_t kFlagsAt = 28;
constexpr size_t kIndexOffsetAt = 32;
constexpr size_t kIndexEntriesAt = 40;
constexpr size_t kVirtualSizeAt = 48;
constexpr size_t kUuidAt = 56;
constexpr size_t kParentUuidAt = 93;
constexpr size_t kUuidBytes = 36;
constexpr size_t kVersionAt = 132;
constexpr size_t kUserTagAt = 134;
constexpr size_t kUserTagBytes = 256;

constexpr unsigned kLengthShift = 50;
constexpr uint64_t kOffsetMask = (uint64_t{1} << kLengthShift) - 1;
constexpr uint64_t kZeroedBit = uint64_t{1} << 55;

void store_text(HeaderBlock& block, size_t at, std::string_view text) {
  std::memcpy(&block[at], text.data(), text.size());
}

std::string_view load_text(const HeaderBlock& block, size_t at, size_t limit) {
  const std::string_view field = as_text(ByteView(block).subspan(at, limit));
  return field.substr(0, field.find('\0'));
}

void append_words(std::vector<std::byte>& entries, uint64_t low, uint64_t high) {
  const size_t at = entries.size();
  entries.resize(at + kEntryBytes);
  store_le(&entries[at], low);
  store_le(&entries[at + 8], high);
}

}  // namespace

HeaderBlock encode_header(const Header& header) {
  HeaderBlock block{};
  store_text(block, 0, kMagic);
  store_le(&block[kSizeAt], kStructBytes);
  store_le(&block[kFlagsAt], header.flags);
  store_le(&block[kIndexOffsetAt], header.index_offset_bytes);
  store_le(&block[kIndexEntriesAt], header.index_entries);
  store_le(&block[kVirtualSizeAt], header.virtual_size_bytes);
  store_text(block, kUuidAt, header.uuid.to_string());
  store_text(block, kParentUuidAt, header.parent_uuid.to_string());
  block[kVersionAt] = block[kVersionAt + 1] = std::byte{1};
  store_text(block, kUserTagAt, std::string_view(header.user_tag).substr(0, kUserTagBytes));
  return block;
}

std::optional<Header> decode_header(const HeaderBlock& block) {
  if (!as_text(block).starts_with(kMagic)) return std::nullopt;
  return Header{.flags = load_le<uint32_t>(&block[kFlagsAt]),
                .index_offset_bytes = load_le<uint64_t>(&block[kIndexOffsetAt]),
                .index_entries = load_le<uint64_t>(&block[kIndexEntriesAt]),
                .virtual_size_bytes = load_le<uint64_t>(&block[kVirtualSizeAt]),
                .uuid = Uuid::parse(load_text(block, kUuidAt, kUuidBytes)),
                .parent_uuid = Uuid::parse(load_text(block, kParentUuidAt, kUuidBytes)),
                .user_tag = std::string(load_text(block, kUserTagAt, kUserTagBytes))};
}

void encode_extent(const Extent& extent, std::vector<std::byte>& entries) {
  for (Sector at = extent.offset; at < extent.end(); at += kMaxEntryLength) {
    const Extent part = extent.clipped(at, at + kMaxEntryLength);
    // Readers check that even a zeroed entry points into the file.
    append_words(entries, part.offset.count() | part.length.count() << kLengthShift,
                 part.zeroed ? kFirstDataSector.count() | kZeroedBit : part.file_offset.count());
  }
}

void encode_padding(std::vector<std::byte>& entries) { append_words(entries, kOffsetMask, 0); }

std::optional<Extent> decode_entry(const std::byte* entry) {
  const auto low = load_le<uint64_t>(entry);
  const auto high = load_le<uint64_t>(entry + 8);
  if ((low & kOffsetMask) == kOffsetMask || low >> kLengthShift == 0) return std::nullopt;
  return Extent{Sector(low & kOffsetMask), Sector(low >> kLengthShift), Sector(high & (kZeroedBit - 1)),
                (high & kZeroedBit) != 0};
}

bool lies_in_data(const Extent& extent, Sector data_end) {
  return extent.file_offset >= kFirstDataSector &&
         extent.file_offset + (extent.zeroed ? Sector() : extent.length) <= data_end;
}

std::vector<std::byte> encode_seal(std::span<const Extent> extents, Sector data_end, Header header) {
  std::vector<std::byte> bytes;
  bytes.reserve(extents.size() * kEntryBytes + kPageBytes + kHeaderBytes);
  for (const Extent& extent : extents) encode_extent(extent, bytes);
  while ((data_end.bytes() + bytes.size()) % kPageBytes != 0) encode_padding(bytes);
  header.flags = Header::kIsData | Header::kIsSealed;
  header.index_offset_bytes = data_end.bytes();
  header.index_entries = bytes.size() / kEntryBytes;
  const HeaderBlock trailer = encode_header(header);
  bytes.insert(bytes.end(), trailer.begin(), trailer.end());
  return bytes;
}

Sector place_data(Sector file_end, Sector offset, Sector length) {
  if (offset.bytes() % kPageBytes != 0 || length.bytes() < kPageBytes) return file_end;
  return Sector::floor(round_up(file_end.bytes(), kPageBytes));
}

void check_range(uint64_t offset_bytes, uint64_t length_bytes, uint64_t size_bytes) {
  if (offset_bytes <= size_bytes && length_bytes <= size_bytes - offset_bytes) return;
  throw Error(ErrorCode::kUsage,
              fmt::format("{} bytes at offset {} do not fit in a disk of {} bytes", length_bytes,
                          offset_bytes, size_bytes),
              EINVAL);
}

}  // namespace aenv::layer
