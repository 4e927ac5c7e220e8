#pragma once

#include <atomic>

#include "base/bytes.h"
#include "http/status.h"

namespace aenv::server {

// Counts the bytes that one reply collects in memory from a guest. Only a few replies in the process may be
// large at once, so that the server's memory does not grow with the number of connections.
class ReplyBudget {
 public:
  static constexpr size_t kMaxBytes = 32 * kMiB;
  static constexpr size_t kLargeBytes = kMiB;
  static constexpr size_t kMaxLargeReplies = 16;

  ReplyBudget() = default;
  ReplyBudget(const ReplyBudget&) = delete;
  ReplyBudget& operator=(const ReplyBudget&) = delete;
  ~ReplyBudget() {
    if (size_bytes_ > kLargeBytes) --large_replies();
  }

  // Counts more bytes, and returns false once the reply exceeds kMaxBytes. Throws kOverloaded if too many
  // replies are large at once.
  [[nodiscard]] bool add(size_t size_bytes) {
    const bool was_large = size_bytes_ > kLargeBytes;
    size_bytes_ += size_bytes;
    if (!was_large && size_bytes_ > kLargeBytes && ++large_replies() > kMaxLargeReplies)
      fail(ErrorCode::kOverloaded, "the server is sending too many large listings");
    return size_bytes_ <= kMaxBytes;
  }

 private:
  static std::atomic<size_t>& large_replies() {
    static std::atomic<size_t> count = 0;
    return count;
  }

  size_t size_bytes_ = 0;
};

}  // namespace aenv::server
