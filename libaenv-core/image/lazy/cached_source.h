#pragma once

#include <functional>

#include "base/error.h"
#include "base/units.h"
#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"
#include "storage/layer/source.h"

namespace aenv::lazy {

// Reads a blob from the cache alone. Reading a chunk that is not cached throws kNotFound, and `absent` then
// returns that chunk's number.
class CachedSource final : public layer::ByteSource {
 public:
  CachedSource(std::shared_ptr<const cache::ChunkFile> file, const cache::Stub& stub)
      : file_(std::move(file)), name_("blob " + stub.blob.to_string()), size_bytes_(stub.blob_size_bytes) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] uint64_t size_bytes() const override { return size_bytes_; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    const auto chunks = cache::ChunkRange::covering(offset_bytes, buffer.size());
    for (uint64_t chunk = chunks.first; chunk < chunks.end; ++chunk) {
      if (file_->read(chunk, offset_bytes, buffer)) continue;
      absent_ = chunk;
      fail(ErrorCode::kNotFound, "chunk {} of {} has left the cache", chunk, name_);
    }
  }
  [[nodiscard]] std::optional<uint64_t> absent() const { return absent_; }

 private:
  std::shared_ptr<const cache::ChunkFile> file_;
  std::string name_;
  uint64_t size_bytes_;
  mutable std::optional<uint64_t> absent_;
};

inline void read_in_order(const layer::ByteSource& source, const std::function<void(ByteView)>& sink) {
  std::vector<std::byte> part;
  for (uint64_t done = 0; done < source.size_bytes(); done += part.size()) {
    part.resize(std::min(kMiB, source.size_bytes() - done));
    source.read(done, part);
    sink(part);
  }
}

}  // namespace aenv::lazy
