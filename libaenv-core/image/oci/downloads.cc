#include "image/oci/downloads.h"

#include "base/error.h"
#include "base/reserve_guard.h"
#include "image/ext4/scratch_file.h"

namespace aenv::image {
namespace {

constexpr size_t kParallelDownloads = 3;

}  // namespace

class Downloads::Reader final : public Stream {
 public:
  Reader(Downloads& owner, Download& download) : owner_(owner), download_(download) {}

  ~Reader() override {
    const std::lock_guard lock(owner_.mutex_);
    if (--download_.uses_left == 0 && download_.arrived_bytes == download_.size_bytes) download_.file.reset();
  }

  size_t read(MutableBytes buffer) override {
    const size_t count = std::min<uint64_t>(buffer.size(), download_.size_bytes - offset_bytes_);
    if (count == 0) return 0;
    std::unique_lock lock(owner_.mutex_);
    owner_.changed_.wait(lock, [&] {
      return download_.arrived_bytes >= offset_bytes_ + count || download_.failure || interrupted_;
    });
    if (download_.failure) std::rethrow_exception(download_.failure);
    if (interrupted_) fail(ErrorCode::kFailed, "the download was abandoned");
    lock.unlock();
    pread_exact(download_.file.get(), buffer.first(count), offset_bytes_, kScratchFileName);
    offset_bytes_ += count;
    return count;
  }

  void interrupt() override {
    const std::lock_guard lock(owner_.mutex_);
    interrupted_ = true;
    owner_.changed_.notify_all();
  }

 private:
  Downloads& owner_;
  Download& download_;
  uint64_t offset_bytes_ = 0;
  bool interrupted_ = false;
};

Downloads::Downloads(repo::Repository& repository, const std::vector<repo::Descriptor>& blobs,
                     Path scratch_folder, DiskReserve reserve)
    : repository_(repository), scratch_folder_(std::move(scratch_folder)), reserve_(reserve) {
  for (const repo::Descriptor& blob : blobs) {
    if (with_context("layer " + blob.digest.to_string(), [&] { return repository_.local_blob(blob.digest); }))
      continue;
    if (find(blob) == nullptr) downloads_.push_back({.digest = blob.digest, .size_bytes = blob.size_bytes});
    ++find(blob)->uses_left;
  }
  while (workers_.size() < std::min(downloads_.size(), kParallelDownloads))
    workers_.emplace_back([this] { work(); });
}

StreamPtr Downloads::open(const repo::Descriptor& blob) {
  if (Download* download = find(blob)) return std::make_unique<Reader>(*this, *download);
  const repo::FileRange local = repository_.local_blob(blob.digest).value();
  if (local.range.length_bytes != blob.size_bytes) {
    fail(ErrorCode::kDamaged, "the blob has {} bytes, not {}", local.range.length_bytes, blob.size_bytes);
  }
  return read_range(local.fd, local.range.offset_bytes, blob.size_bytes, "the blob");
}

Downloads::Download* Downloads::find(const repo::Descriptor& blob) {
  for (Download& download : downloads_) {
    if (download.digest == blob.digest && download.size_bytes == blob.size_bytes) return &download;
  }
  return nullptr;
}

void Downloads::work() {
  std::unique_lock lock(mutex_);
  while (started_ < downloads_.size() && !stop_.stop_requested()) {
    Download& download = downloads_[started_++];
    lock.unlock();
    std::exception_ptr failure;
    try {
      fetch(download);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    download.failure = failure;
    changed_.notify_all();
  }
}

void Downloads::fetch(Download& download) {
  if (download.size_bytes == 0) return;
  download.file = open_scratch_file(scratch_folder_);
  ReserveGuard guard(reserve_, download.file.get());
  const repo::Sink append = [&](ByteView bytes) {
    guard.admit(bytes.size());
    pwrite_all(download.file.get(), bytes, download.arrived_bytes, kScratchFileName);
    const std::lock_guard lock(mutex_);
    download.arrived_bytes += bytes.size();
    changed_.notify_all();
  };
  repository_.read_blob(download.digest, {0, download.size_bytes}, append, {.stop = stop_.get_token()});
}

}  // namespace aenv::image
