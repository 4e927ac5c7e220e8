#include "storage/layer/unsealed.h"

#include "storage/layer/import.h"
#include "storage/layer/index_log.h"

namespace aenv::layer {
namespace {

constexpr uint32_t kIsSparse = 1 << 4;

// The whole sectors of a data file, then an index and a trailer from memory.
class SealedView final : public ByteSource {
 public:
  SealedView(std::shared_ptr<const ByteSource> data, std::span<const Extent> extents, const Header& header)
      : data_(std::move(data)),
        data_end_(Sector::floor(data_->size_bytes())),
        seal_(encode_seal(extents, data_end_, header)) {}

  [[nodiscard]] const std::string& name() const override { return data_->name(); }
  [[nodiscard]] uint64_t size_bytes() const override { return data_end_.bytes() + seal_.size(); }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    const uint64_t in_data =
        std::min(buffer.size(), data_end_.bytes() - std::min(offset_bytes, data_end_.bytes()));
    if (in_data > 0) data_->read(offset_bytes, buffer.first(in_data));
    if (in_data == buffer.size()) return;
    std::memcpy(&buffer[in_data], &seal_[offset_bytes + in_data - data_end_.bytes()],
                buffer.size() - in_data);
  }

 private:
  std::shared_ptr<const ByteSource> data_;
  Sector data_end_;
  std::vector<std::byte> seal_;
};

std::optional<Header> header_of(const ByteSource& file) {
  if (file.size_bytes() < kHeaderBytes) return std::nullopt;
  HeaderBlock block;
  file.read(0, block);
  const std::optional<Header> header = decode_header(block);
  return header && header->has(Header::kIsHeader) && !header->has(Header::kIsSealed) ? header : std::nullopt;
}

}  // namespace

bool is_upper_index(const ByteSource& file) {
  const std::optional<Header> header = header_of(file);
  return header && !header->has(Header::kIsData);
}

bool is_sparse_upper(const ByteSource& file) {
  const std::optional<Header> header = header_of(file);
  return header && header->has(Header::kIsData | kIsSparse) &&
         file.size_bytes() - kHeaderBytes == header->virtual_size_bytes;
}

std::shared_ptr<const ByteSource> view_as_sealed(std::shared_ptr<const ByteSource> data, const Path& index) {
  std::optional<IndexLog> log = IndexLog::open(index, O_RDONLY);
  const std::optional<Header> header = header_of(*data);
  if (!log || !header || !header->has(Header::kIsData) || header->uuid != log->header().uuid) {
    fail(ErrorCode::kDamaged, "{}: is the index file of an upper, and {} is not its data file",
         index.native(), data->name());
  }
  const std::vector<Extent> extents = log->replay(Sector::floor(data->size_bytes())).to_vector();
  return std::make_shared<SealedView>(std::move(data), extents, log->header());
}

std::shared_ptr<const ByteSource> view_sparse_as_sealed(const std::shared_ptr<const FileSource>& file) {
  const Header header = read_header(*file);
  std::vector<Extent> extents;
  for (const ByteRange& range :
       intersect(data_ranges(*file), {kHeaderBytes, file->size_bytes() - kHeaderBytes})) {
    const Sector start = Sector::floor(range.offset_bytes);
    extents.push_back({start - kFirstDataSector, Sector::floor(range.length_bytes), start});
  }
  return std::make_shared<SealedView>(file, extents, header);
}

}  // namespace aenv::layer
