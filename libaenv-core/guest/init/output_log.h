#pragma once

#include <deque>
#include <string>

#include "guest/protocol/frame.h"

namespace aenv::guest {

// The latest part of what a command wrote to its two streams, in order. Offsets count both streams' bytes
// from the command's start.
class OutputLog {
 public:
  struct Piece {
    agent::FrameType stream;
    std::string_view bytes;
  };

  // Once all logs in the agent together hold more than this, each is cut down to kMinKeptBytes.
  static constexpr uint64_t kMaxTotalBytes = 128 * kMiB;
  static constexpr uint64_t kMinKeptBytes = 256 * kKiB;
  // The number of chunks needs its own limit, because a new chunk begins at each change of stream, however
  // little was written.
  static constexpr size_t kMaxChunks = 256 * 1024;

  OutputLog() = default;
  OutputLog(const OutputLog&) = delete;
  OutputLog& operator=(const OutputLog&) = delete;
  ~OutputLog() { forget_before(end_); }

  void append(agent::FrameType stream, std::string_view bytes);
  // Drops the output before `offset`. Only whole chunks are dropped, so a little more may be kept.
  void forget_before(uint64_t offset);
  // Keeps about the last `size_bytes` of the output, or less if the limits above require it.
  void keep_last(uint64_t size_bytes);

  [[nodiscard]] uint64_t begin() const { return chunks_.empty() ? end_ : chunks_.front().offset; }
  [[nodiscard]] uint64_t end() const { return end_; }
  // Returns some bytes starting at `offset`, which must be in [begin, end). They are valid until the log
  // changes.
  [[nodiscard]] Piece at(uint64_t offset) const;

 private:
  struct Chunk {
    uint64_t offset;
    agent::FrameType stream;
    std::string bytes;
  };

  void forget_first_chunk();

  std::deque<Chunk> chunks_;
  uint64_t end_ = 0;
};

}  // namespace aenv::guest
