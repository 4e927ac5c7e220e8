#include "guest/init/output_log.h"

#include <algorithm>

namespace aenv::guest {
namespace {

// The bytes that all logs hold together. An agent runs on one thread.
thread_local uint64_t total_bytes = 0;

}  // namespace

void OutputLog::append(agent::FrameType stream, std::string_view bytes) {
  if (chunks_.empty() || chunks_.back().stream != stream ||
      chunks_.back().bytes.size() + bytes.size() > agent::kMaxDataBytes) {
    chunks_.push_back({end_, stream, {}});
  }
  chunks_.back().bytes += bytes;
  end_ += bytes.size();
  total_bytes += bytes.size();
}

void OutputLog::forget_first_chunk() {
  total_bytes -= chunks_.front().bytes.size();
  chunks_.pop_front();
}

void OutputLog::keep_last(uint64_t size_bytes) {
  if (end_ > size_bytes) forget_before(end_ - size_bytes);
  while (chunks_.size() > kMaxChunks ||
         (total_bytes > kMaxTotalBytes && chunks_.size() > 1 && end_ - chunks_[1].offset >= kMinKeptBytes))
    forget_first_chunk();
}

void OutputLog::forget_before(uint64_t offset) {
  while (!chunks_.empty() && chunks_.front().offset + chunks_.front().bytes.size() <= offset)
    forget_first_chunk();
}

OutputLog::Piece OutputLog::at(uint64_t offset) const {
  const auto after = std::partition_point(chunks_.begin(), chunks_.end(),
                                          [&](const Chunk& chunk) { return chunk.offset <= offset; });
  const Chunk& chunk = *(after - 1);
  return {chunk.stream, std::string_view(chunk.bytes).substr(offset - chunk.offset)};
}

}  // namespace aenv::guest
