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

// Returns a stream of part of a file, which must stay open. Reading throws kDamaged if the file ends early.
StreamPtr read_range(int fd, uint64_t offset_bytes, uint64_t size_bytes, std::string name);

// Shows each run of bytes to `observe` as it passes, and an empty one at the end.
StreamPtr observed(StreamPtr source, std::function<void(ByteView)> observe);

// Passes the bytes through, and throws kDamaged at their end if they do not match `digest`. `what` names the
// bytes in that error.
StreamPtr verified(StreamPtr source, const Digest& digest, std::string what);

// Decompresses gzip or zstd, up to the end of the last member. The format is recognised by its first bytes,
// and any other data passes through unchanged.
StreamPtr decompressed(StreamPtr source);
bool looks_compressed(ByteView first_bytes);

// Reads a stream on a thread of its own, a few megabytes ahead of the caller.
class ReadAhead {
 public:
  // If `inspect` is given, a third thread calls it with each chunk, and with an empty chunk at the end. It
  // may throw.
  explicit ReadAhead(StreamPtr source, std::function<void(ByteView)> inspect = {});
  ~ReadAhead();

  // Returns the next chunk, which is valid until the next call, or an empty chunk at the end. If the source
  // threw, its exception is rethrown here after the chunks before it, and again on every later call.
  ByteView next();

 private:
  struct Ring;
  std::unique_ptr<Ring> ring_;
};

// An `inspect` function for ReadAhead that checks a digest as `verified` does.
std::function<void(ByteView)> digest_checker(const Digest& digest, std::string what);

}  // namespace aenv::image
