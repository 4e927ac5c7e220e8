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

  // What all logs in the agent may hold before each is cut down to kMinKeptBytes.
  static constexpr uint64_t kMaxTotalBytes = 128 * kMiB;
  static constexpr uint64_t kMinKeptBytes = 256 * kKiB;
  // A new chunk begins at each change of stream, however little was written.
  static constexpr size_t kMaxChunks = 256 * 1024;

  OutputLog() = default;
  OutputLog(const OutputLog&) = delete;
  OutputLog& operator=(const OutputLog&) = delete;
  ~OutputLog() { forget_before(end_); }

  void append(agent::FrameType stream, std::string_view bytes);
  // May keep a little more than is asked.
  void forget_before(uint64_t offset);
  // Keeps about that much of the end, or less if the limits above require it.
  void keep_last(uint64_t size_bytes);

  [[nodiscard]] uint64_t begin() const { return chunks_.empty() ? end_ : chunks_.front().offset; }
  [[nodiscard]] uint64_t end() const { return end_; }
  // Some bytes from an offset in [begin, end). Valid until the log changes.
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
