#include "storage/layer/remote_layer.h"

#include "storage/cache/blob_reader.h"
#include "storage/cache/fetcher_link.h"
#include "storage/cache/outage.h"
#include "storage/layer/blob.h"

namespace aenv::layer {
namespace {

class RemoteBlob final : public ByteSource {
 public:
  RemoteBlob(const Path& state_directory, const cache::Stub& stub)
      : reader_(state_directory, stub), name_("remote layer " + stub.layer.short_hex()) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] uint64_t size_bytes() const override { return reader_.stub().blob_size_bytes; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    with_context(name_, [&] { reader_.read(offset_bytes, buffer); });
  }
  [[nodiscard]] cache::BlobReader& reader() const { return reader_; }

 private:
  mutable cache::BlobReader reader_;
  std::string name_;
};

// Runs `work`, and tries once more if it finds damage, since the bytes may have been corrupted in transit.
// After each such failure, `forget` drops those bytes from the cache.
template <typename Work, typename Forget>
auto fetching_again_if_damaged(const Work& work, const Forget& forget) {
  for (bool last = false;; last = true) {
    try {
      return work();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDamaged) throw;
      forget();
      if (last) throw;
    }
  }
}

// Opens the contents of a layer's file in the store. Returns null if that file is missing, or is still a
// stub.
std::shared_ptr<const ByteSource> open_downloaded(const Path& path) {
  UniqueFd fd = open_if_exists(path, O_RDONLY);
  if (!fd || cache::is_stub(fd_path(fd.get()))) return nullptr;
  return Blob::open(std::make_shared<FileSource>(std::move(fd), path.native())).contents;
}

Path place_in_store(const Path& state_directory, const cache::Stub& stub) {
  return state_directory / "layers" / stub.layer.hex();
}

class RemoteContents final : public ByteSource {
 public:
  RemoteContents(Path state_directory, const cache::Stub& stub)
      : state_directory_(std::move(state_directory)),
        stored_(std::make_shared<const RemoteBlob>(state_directory_, stub)),
        blob_(open_blob()) {}

  [[nodiscard]] const std::string& name() const override { return stored_->name(); }
  [[nodiscard]] uint64_t size_bytes() const override { return blob_.contents->size_bytes(); }

  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    check_read(*this, offset_bytes, buffer.size());
    cache::OutageRetrier* retrier = cache::OutageRetrier::current();
    if (retrier == nullptr) return read_once(offset_bytes, buffer);
    retrier->retry_until_read(state_directory_, stored_->reader().stub().layer,
                              [&] { read_once(offset_bytes, buffer); });
  }

 private:
  void read_once(uint64_t offset_bytes, MutableBytes buffer) const {
    if (const auto local = downloaded(false)) return local->read(offset_bytes, buffer);
    try {
      fetching_again_if_damaged([&] { blob_.contents->read(offset_bytes, buffer); },
                                [&] {
                                  const ByteRange range = blob_.stored_range({offset_bytes, buffer.size()});
                                  stored_->reader().forget(range.offset_bytes, range.length_bytes);
                                });
    } catch (const Error&) {
      if (const auto local = downloaded(true)) return local->read(offset_bytes, buffer);
      throw;
    }
    stored_->reader().report(offset_bytes, buffer.size());
  }

  [[nodiscard]] Blob open_blob() const {
    cache::BlobReader& reader = stored_->reader();
    const uint64_t index_at = reader.stub().index_offset_bytes;
    return fetching_again_if_damaged([&] { return Blob::open(stored_); },
                                     [&] {
                                       reader.forget(0, 1);
                                       reader.forget(index_at, stored_->size_bytes() - index_at);
                                     });
  }

  // The layer's local file, or null while the store has only the stub. A download may replace the stub at any
  // time, and the repository may then delete the blob.
  std::shared_ptr<const ByteSource> downloaded(bool look_now) const {
    const std::scoped_lock lock(mutex_);
    if (!downloaded_ && (look_now || next_look_.passed())) {
      next_look_ = Deadline::after(Milliseconds(100));
      downloaded_ = open_downloaded(place_in_store(state_directory_, stored_->reader().stub()));
    }
    return downloaded_;
  }

  const Path state_directory_;
  const std::shared_ptr<const RemoteBlob> stored_;
  const Blob blob_;

  // Keeps concurrent reads from updating the next two fields at once when they look for a downloaded file.
  mutable std::mutex mutex_;
  mutable Deadline next_look_ = Deadline::after({});
  mutable std::shared_ptr<const ByteSource> downloaded_;
};

std::optional<cache::Stub> stub_in(const FileSource& file) {
  return cache::read_stub(file.local_file().value().fd, file.name());
}

// Has the fetcher download the layer if its blocks could not be verified one by one. Returns true if the
// store now has the layer itself.
bool download_if_untrusted(const Path& state_directory, const cache::Stub& stub) {
  if (stub.trust() != cache::Trust::kNone) return false;
  const Path place = place_in_store(state_directory, stub);
  if (cache::is_stub(place)) {
    with_context("remote layer " + stub.layer.short_hex(),
                 [&] { cache::admit_stub(state_directory, stub.encode()); });
  }
  return path_exists(place) && !cache::is_stub(place);
}

}  // namespace

std::shared_ptr<const ByteSource> open_stored(const Path& path) {
  auto file = std::make_shared<const FileSource>(path);
  const std::optional<cache::Stub> stub = stub_in(*file);
  if (!stub) return file;
  const Path state_directory = cache::state_directory_of(path);
  if (download_if_untrusted(state_directory, *stub))
    return std::make_shared<const FileSource>(place_in_store(state_directory, *stub));
  return std::make_shared<const RemoteBlob>(state_directory, *stub);
}

std::shared_ptr<const ByteSource> open_if_remote(const FileSource& file, const Path& path) {
  const std::optional<cache::Stub> stub = stub_in(file);
  if (!stub) return nullptr;
  const Path state_directory = cache::state_directory_of(path);
  download_if_untrusted(state_directory, *stub);
  if (auto local = open_downloaded(place_in_store(state_directory, *stub))) return local;
  return std::make_shared<const RemoteContents>(state_directory, *stub);
}

}  // namespace aenv::layer
