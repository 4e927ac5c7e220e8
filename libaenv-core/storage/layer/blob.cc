#include "storage/layer/blob.h"

#include <algorithm>

#include "storage/layer/tar_wrapper.h"

namespace aenv::layer {
namespace {

class Slice final : public ByteSource {
 public:
  Slice(std::shared_ptr<const ByteSource> whole, ByteRange range) : whole_(std::move(whole)), range_(range) {}

  [[nodiscard]] const std::string& name() const override { return whole_->name(); }
  [[nodiscard]] uint64_t size_bytes() const override { return range_.length_bytes; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    whole_->read(range_.offset_bytes + offset_bytes, buffer);
  }
  [[nodiscard]] std::optional<LocalFile> local_file() const override {
    std::optional<LocalFile> file = whole_->local_file();
    if (file) file->offset_bytes += range_.offset_bytes;
    return file;
  }

 private:
  std::shared_ptr<const ByteSource> whole_;
  ByteRange range_;
};

std::vector<std::byte> start_of(const ByteSource& source) {
  std::vector<std::byte> start(std::min<uint64_t>(sizeof(TarPrefix), source.size_bytes()));
  source.read(0, start);
  return start;
}

}  // namespace

Blob Blob::open(std::shared_ptr<const ByteSource> stored) {
  Blob blob{.stored = stored, .contents = std::move(stored)};
  std::vector<std::byte> start = start_of(*blob.stored);
  blob.tar_payload = find_tar_payload(*blob.stored, start);
  if (blob.tar_payload) {
    blob.contents = std::make_shared<Slice>(blob.stored, *blob.tar_payload);
    start = start_of(*blob.contents);
  }
  if (ZFileHeader::has_magic(start))
    blob.contents = blob.zfile = std::make_shared<ZFileSource>(blob.contents);
  return blob;
}

ByteRange Blob::stored_range(ByteRange range) const {
  if (zfile) range = zfile->stored_range(range);
  if (tar_payload) range.offset_bytes += tar_payload->offset_bytes;
  return range;
}

}  // namespace aenv::layer
