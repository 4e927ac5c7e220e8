#include "storage/layer/background_hasher.h"

#include "base/mapping.h"
#include "storage/layer/early_writeback.h"

namespace aenv::layer {

BackgroundHasher::BackgroundHasher(int fd)
    : digest_(std::async(std::launch::async, [this, fd] { return follow(fd); })) {}

BackgroundHasher::~BackgroundHasher() { set_size(0, true); }

Digest BackgroundHasher::finish(uint64_t size_bytes) {
  set_size(size_bytes, true);
  return digest_.get();
}

void BackgroundHasher::hold(bool held) {
  {
    const std::lock_guard lock(mutex_);
    held_ = held;
  }
  changed_.notify_one();
}

void BackgroundHasher::set_size(uint64_t size_bytes, bool ended) {
  {
    const std::lock_guard lock(mutex_);
    size_bytes_ = size_bytes;
    ended_ = ended;
  }
  changed_.notify_one();
}

Digest BackgroundHasher::follow(int fd) {
  const Mapping buffer = Mapping::anonymous(128 * kKiB);
  EarlyWriteback early_writeback(fd);
  for (uint64_t at = 0;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return (size_bytes_ > at && !held_) || ended_; });
    if (size_bytes_ <= at) return early_writeback.finish();
    const MutableBytes piece = buffer.bytes().first(std::min(buffer.bytes().size(), size_bytes_ - at));
    lock.unlock();
    pread_exact(fd, piece, at, "a new layer");
    early_writeback.note(piece);
    at += piece.size();
  }
}

}  // namespace aenv::layer
