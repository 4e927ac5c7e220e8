#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/digest.h"

namespace aenv::image {

// Bytes that are read once, in order. Layers are converted by a chain of these, each owning the one before
// it.
class Stream {
 public:
  virtual ~Stream() = default;
  // Fills the buffer, unless the stream ends first. Returns the count.
  virtual size_t read(MutableBytes buffer) = 0;
  // Called from another thread: makes a read that waits for the network throw.
  virtual void interrupt() {}
};
using StreamPtr = std::unique_ptr<Stream>;

// Part of a file, which must stay open. A file that ends early is kDamaged.
StreamPtr read_range(int fd, uint64_t offset_bytes, uint64_t size_bytes, std::string name);

// Shows each run of bytes to `observe` as it passes, and an empty one at the end.
StreamPtr observed(StreamPtr source, std::function<void(ByteView)> observe);

// Throws kDamaged, in place of ending, if the bytes had another digest. `what` names them.
StreamPtr verified(StreamPtr source, const Digest& digest, std::string what);

// Undoes gzip or zstd, known by their first bytes, to the end of the last member. Anything else passes
// through.
StreamPtr decompressed(StreamPtr source);
bool looks_compressed(ByteView first_bytes);

// Reads a stream on a thread of its own, a few megabytes ahead of the caller.
class ReadAhead {
 public:
  // `inspect`, if given, sees each chunk and then an empty one on yet another thread, and may throw.
  explicit ReadAhead(StreamPtr source, std::function<void(ByteView)> inspect = {});
  ~ReadAhead();

  // Valid until the next call. Empty at the end. What the source throws arrives here, in order, and again on
  // every later call.
  ByteView next();

 private:
  struct Ring;
  std::unique_ptr<Ring> ring_;
};

// An `inspect` function for ReadAhead that checks a digest as `verified` does.
std::function<void(ByteView)> digest_checker(const Digest& digest, std::string what);

}  // namespace aenv::image
