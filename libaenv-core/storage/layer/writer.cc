#include "storage/layer/writer.h"

#include "base/error.h"

namespace aenv::layer {
namespace {

// Writes of at least this size bypass `pending_`, because a system call costs less than copying them.
constexpr size_t kDirectWriteBytes = 32 * kKiB;
constexpr size_t kGatherBytes = 256 * kKiB;

}  // namespace

LayerWriter::LayerWriter(int fd, std::string name, Options options)
    : fd_(fd),
      name_(std::move(name)),
      header_{.flags = Header::kIsHeader | Header::kIsData | Header::kIsSealed,
              .virtual_size_bytes = options.virtual_size_bytes,
              .uuid = options.uuid,
              .parent_uuid = options.parent_uuid},
      on_bytes_(std::move(options.on_bytes)) {
  if (header_.virtual_size_bytes > kMaxDiskBytes) {
    fail(ErrorCode::kUsage, "{}: a disk of {} bytes is more than a layer can address", name_,
         header_.virtual_size_bytes);
  }
  pending_.reserve(kGatherBytes + kDirectWriteBytes);
  append(encode_header(header_));
}

Extent LayerWriter::checked_extent(uint64_t offset_bytes, uint64_t length_bytes) const {
  if (offset_bytes % kSectorBytes != 0 || length_bytes % kSectorBytes != 0) {
    fail(ErrorCode::kUsage, "{}: {} bytes at offset {} are not whole sectors", name_, length_bytes,
         offset_bytes);
  }
  const uint64_t size = header_.virtual_size_bytes;
  check_range(offset_bytes, length_bytes, size != 0 ? round_up(size, kSectorBytes) : kMaxDiskBytes);
  return {Sector::floor(offset_bytes), Sector::floor(length_bytes)};
}

void LayerWriter::write(uint64_t offset_bytes, ByteView data) {
  static constexpr std::array<std::byte, kPageBytes> kFiller{};
  Extent extent = checked_extent(offset_bytes, data.size());
  extent.file_offset = place_data(Sector::floor(file_bytes()), extent.offset, extent.length);
  append(ByteView(kFiller).first(extent.file_offset.bytes() - file_bytes()));
  append(data);
  extents_.insert(extent);
}

void LayerWriter::zero(uint64_t offset_bytes, uint64_t length_bytes) {
  Extent extent = checked_extent(offset_bytes, length_bytes);
  extent.zeroed = true;
  extents_.insert(extent);
}

void LayerWriter::write_sparse(uint64_t offset_bytes, ByteView data) {
  const auto page_is_zero = [data](size_t at) {
    return all_zero(data.subspan(at, std::min<size_t>(kPageBytes, data.size() - at)));
  };
  for (size_t start = 0, end = 0; start < data.size(); start = end) {
    const bool zeros = page_is_zero(start);
    do {
      end = std::min<size_t>(end + kPageBytes, data.size());
    } while (end < data.size() && page_is_zero(end) == zeros);
    if (zeros) {
      zero(offset_bytes + start, end - start);
    } else {
      write(offset_bytes + start, data.subspan(start, end - start));
    }
  }
}

void LayerWriter::read(uint64_t offset_bytes, MutableBytes buffer, const Stack* base) const {
  for_each_run(extents_, offset_bytes, buffer.size(), [&](const ByteRun& run) {
    const MutableBytes part = buffer.subspan(run.offset_bytes - offset_bytes, run.length_bytes);
    if (run.has_data()) {
      read_file(run.file_offset_bytes(), part);
    } else if (run.extent == nullptr && base != nullptr) {
      base->read_padded(run.offset_bytes, part);
    } else {
      std::memset(part.data(), 0, part.size());
    }
  });
}

void LayerWriter::seal() {
  append(encode_seal(extents_.to_vector(), Sector::floor(file_bytes()), header_));
  write_pending();
}

void LayerWriter::append(ByteView bytes) {
  if (bytes.size() >= kDirectWriteBytes) {
    write_pending();
    write_out(bytes);
    return;
  }
  pending_.insert(pending_.end(), bytes.begin(), bytes.end());
  if (pending_.size() >= kGatherBytes) write_pending();
}

void LayerWriter::write_out(ByteView bytes) {
  if (on_bytes_) on_bytes_(bytes);
  write_all(fd_, bytes, name_);
  written_bytes_ += bytes.size();
}

void LayerWriter::write_pending() {
  if (!pending_.empty()) write_out(pending_);
  pending_.clear();
}

void LayerWriter::read_file(uint64_t file_offset_bytes, MutableBytes buffer) const {
  const size_t in_file =
      file_offset_bytes < written_bytes_ ? std::min(buffer.size(), written_bytes_ - file_offset_bytes) : 0;
  pread_exact(fd_, buffer.first(in_file), file_offset_bytes, name_);
  if (in_file < buffer.size()) {
    std::memcpy(&buffer[in_file], &pending_[file_offset_bytes + in_file - written_bytes_],
                buffer.size() - in_file);
  }
}

}  // namespace aenv::layer
