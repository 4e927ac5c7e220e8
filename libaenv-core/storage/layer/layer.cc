#include "storage/layer/layer.h"

#include "base/error.h"

namespace aenv::layer {
namespace {

// The index is read in parts, so that a false entry count in the trailer cannot cause a huge allocation.
constexpr uint64_t kIndexEntriesPerRead = 16384;

std::optional<Header> read_block(const ByteSource& source, uint64_t offset_bytes) {
  HeaderBlock block;
  source.read(offset_bytes, block);
  return decode_header(block);
}

std::vector<Extent> read_index(const ByteSource& source, const Header& trailer) {
  const uint64_t trailer_at = source.size_bytes() - kHeaderBytes;
  if (trailer.index_entries > kMaxEntries) {
    fail_damaged(source, "its index claims {} entries, and the limit is {}", trailer.index_entries,
                 kMaxEntries);
  }
  if (trailer.index_offset_bytes < kHeaderBytes || trailer.index_offset_bytes > trailer_at ||
      trailer.index_entries * kEntryBytes > trailer_at - trailer.index_offset_bytes) {
    fail_damaged(source, "its index of {} entries at offset {} does not lie between header and trailer",
                 trailer.index_entries, trailer.index_offset_bytes);
  }

  const Sector data_end = Sector::floor(trailer.index_offset_bytes);
  std::vector<Extent> extents;
  extents.reserve(std::min(trailer.index_entries, 8 * kIndexEntriesPerRead));
  std::vector<std::byte> bytes;
  for (uint64_t first = 0; first < trailer.index_entries; first += kIndexEntriesPerRead) {
    const uint64_t count = std::min(kIndexEntriesPerRead, trailer.index_entries - first);
    bytes.resize(count * kEntryBytes);
    source.read(trailer.index_offset_bytes + first * kEntryBytes, bytes);
    for (uint64_t i = 0; i < count; ++i) {
      const std::optional<Extent> extent = decode_entry(&bytes[i * kEntryBytes]);
      if (!extent) continue;
      if (!extents.empty() && extent->offset < extents.back().end()) {
        fail_damaged(source, "index entry {} (disk offset {}) is out of order or overlaps the one before",
                     first + i, extent->offset.bytes());
      }
      if (!lies_in_data(*extent, data_end)) {
        fail_damaged(source, "index entry {} (disk offset {}) points outside the layer's data", first + i,
                     extent->offset.bytes());
      }
      extents.push_back(*extent);
    }
  }
  return extents;
}

}  // namespace

Header read_header(const ByteSource& source) {
  if (source.size_bytes() < kHeaderBytes) {
    fail_damaged(source, "not an LSMT layer: it has only {} bytes", source.size_bytes());
  }
  const std::optional<Header> header = read_block(source, 0);
  if (!header) fail_damaged(source, "not an LSMT layer: it does not begin with the magic number");
  if (!header->has(Header::kIsHeader)) fail_damaged(source, "its header is marked as a trailer");
  if (!header->has(Header::kIsData))
    fail_damaged(source, "is the index file of an upper, not a sealed layer");
  return *header;
}

Header read_trailer(const ByteSource& source) {
  std::optional<Header> trailer;
  if (source.size_bytes() >= 2 * kHeaderBytes) {
    trailer = read_block(source, source.size_bytes() - kHeaderBytes);
  }
  if (!trailer || trailer->has(Header::kIsHeader) || !trailer->has(Header::kIsData | Header::kIsSealed)) {
    fail_damaged(source, "has no trailer: the layer is cut short or was never sealed");
  }
  if (trailer->virtual_size_bytes > kMaxDiskBytes) {
    fail_damaged(source, "its virtual size of {} bytes is more than the format can address",
                 trailer->virtual_size_bytes);
  }
  return *trailer;
}

Layer Layer::open(const Path& path) { return open(open_source(path)); }

Layer Layer::open(std::shared_ptr<const ByteSource> source) {
  auto contents = std::make_shared<Contents>();
  contents->header = read_header(*source);
  contents->trailer = read_trailer(*source);
  contents->extents = read_index(*source, contents->trailer);
  contents->source = std::move(source);
  return Layer(std::move(contents));
}

Layer Layer::from_parts(std::shared_ptr<const ByteSource> source, const Header& header,
                        std::vector<Extent> extents) {
  return Layer(std::make_shared<Contents>(Contents{std::move(source), header, header, std::move(extents)}));
}

uint64_t Layer::data_bytes() const {
  Sector total;
  for (const Extent& extent : extents()) {
    if (!extent.zeroed) total += extent.length;
  }
  return total.bytes();
}

}  // namespace aenv::layer
