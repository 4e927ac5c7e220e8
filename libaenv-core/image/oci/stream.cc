#include "image/oci/stream.h"

#include <array>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/fd.h"
#include "base/sha256.h"

namespace aenv::image {
namespace {

class RangeStream final : public Stream {
 public:
  RangeStream(int fd, uint64_t offset_bytes, uint64_t size_bytes, std::string name)
      : fd_(fd), offset_bytes_(offset_bytes), left_bytes_(size_bytes), name_(std::move(name)) {}

  size_t read(MutableBytes buffer) override {
    const size_t count = std::min<uint64_t>(buffer.size(), left_bytes_);
    pread_exact(fd_, buffer.first(count), offset_bytes_, name_);
    offset_bytes_ += count;
    left_bytes_ -= count;
    return count;
  }

 private:
  int fd_;
  uint64_t offset_bytes_;
  uint64_t left_bytes_;
  std::string name_;
};

class ObservedStream final : public Stream {
 public:
  ObservedStream(StreamPtr source, std::function<void(ByteView)> observe)
      : source_(std::move(source)), observe_(std::move(observe)) {}

  size_t read(MutableBytes buffer) override {
    if (ended_) return 0;
    const size_t count = source_->read(buffer);
    if (count > 0) observe_(buffer.first(count));
    ended_ = count < buffer.size();
    if (ended_) observe_({});
    return count;
  }

  void interrupt() override { source_->interrupt(); }

 private:
  StreamPtr source_;
  std::function<void(ByteView)> observe_;
  bool ended_ = false;
};

}  // namespace

StreamPtr read_range(int fd, uint64_t offset_bytes, uint64_t size_bytes, std::string name) {
  return std::make_unique<RangeStream>(fd, offset_bytes, size_bytes, std::move(name));
}

StreamPtr observed(StreamPtr source, std::function<void(ByteView)> observe) {
  return std::make_unique<ObservedStream>(std::move(source), std::move(observe));
}

std::function<void(ByteView)> digest_checker(const Digest& digest, std::string what) {
  return [digest, what = std::move(what), hash = std::make_shared<Sha256>()](ByteView bytes) {
    if (!bytes.empty()) return hash->update(bytes);
    const Digest actual = hash->finish();
    if (actual != digest) {
      fail(ErrorCode::kDamaged, "{} has the digest {}, not {}", what, actual.to_string(), digest.to_string());
    }
  };
}

StreamPtr verified(StreamPtr source, const Digest& digest, std::string what) {
  return observed(std::move(source), digest_checker(digest, std::move(what)));
}

// Chunks go round a ring: filled, then inspected, then consumed. Each stage has a count of chunks, which only
// grows and never passes the count of the stage before. An empty chunk, or one with a failure, is the last.
struct ReadAhead::Ring {
  static constexpr size_t kChunkBytes = 256 * kKiB;
  static constexpr size_t kChunks = 16;

  struct Chunk {
    std::unique_ptr<std::byte[]> memory = std::make_unique_for_overwrite<std::byte[]>(kChunkBytes);
    ByteView bytes;
    std::exception_ptr failure;
    [[nodiscard]] bool last() const { return bytes.empty() || failure; }
  };

  // Runs `work` on every chunk as soon as `ready` allows, and counts them in `done`.
  void run_stage(size_t& done, const std::function<bool()>& ready, const std::function<void(Chunk&)>& work) {
    for (bool last = false; !last;) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return stopping || ready(); });
      if (stopping) return;
      Chunk& chunk = chunks[done % kChunks];
      lock.unlock();
      try {
        if (!chunk.failure) work(chunk);
      } catch (...) {
        chunk.failure = std::current_exception();
      }
      last = chunk.last();
      lock.lock();
      ++done;
      changed.notify_all();
    }
  }

  StreamPtr source;
  std::function<void(ByteView)> inspect;
  std::array<Chunk, kChunks> chunks;
  // Guards the counts and flags below. The counts say which thread may touch a chunk, so none is refilled
  // while it is being inspected or read.
  std::mutex mutex;
  std::condition_variable changed;
  size_t filled = 0;
  size_t inspected = 0;
  size_t consumed = 0;
  bool lent = false;  // the caller is looking at chunk number `consumed`
  bool stopping = false;
  std::jthread filler;
  std::jthread inspector;
};

ReadAhead::ReadAhead(StreamPtr source, std::function<void(ByteView)> inspect)
    : ring_(std::make_unique<Ring>()) {
  Ring& ring = *ring_;
  ring.source = std::move(source);
  ring.inspect = std::move(inspect);
  ring.filler = std::jthread([&ring] {
    ring.run_stage(
        ring.filled, [&] { return ring.filled - ring.consumed < Ring::kChunks; },
        [&](Ring::Chunk& chunk) {
          chunk.bytes = {chunk.memory.get(), ring.source->read({chunk.memory.get(), Ring::kChunkBytes})};
        });
  });
  if (!ring.inspect) return;
  ring.inspector = std::jthread([&ring] {
    ring.run_stage(
        ring.inspected, [&] { return ring.inspected < ring.filled; },
        [&](Ring::Chunk& chunk) { ring.inspect(chunk.bytes); });
  });
}

ReadAhead::~ReadAhead() {
  ring_->source->interrupt();
  const std::lock_guard lock(ring_->mutex);
  ring_->stopping = true;
  ring_->changed.notify_all();
}

ByteView ReadAhead::next() {
  Ring& ring = *ring_;
  std::unique_lock lock(ring.mutex);
  if (ring.lent && !ring.chunks[ring.consumed % Ring::kChunks].last()) {
    ++ring.consumed;
    ring.changed.notify_all();
  }
  ring.changed.wait(lock, [&] { return ring.consumed < (ring.inspect ? ring.inspected : ring.filled); });
  ring.lent = true;
  const Ring::Chunk& chunk = ring.chunks[ring.consumed % Ring::kChunks];
  if (!chunk.failure) return chunk.bytes;
  try {
    std::rethrow_exception(chunk.failure);
  } catch (const Error& error) {
    throw Error(error);  // a copy, so that the context that one caller adds does not reach the next
  }
}

}  // namespace aenv::image
