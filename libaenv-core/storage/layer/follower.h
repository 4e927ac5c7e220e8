#pragma once

#include <condition_variable>
#include <future>
#include <mutex>

#include "base/digest.h"

namespace aenv::layer {

// Gives a growing file a HeadStart from a thread of its own, which reads behind the writer and so never holds
// it up.
class Follower {
 public:
  // `fd` is borrowed, and must be readable.
  explicit Follower(int fd);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower();

  // The file's first `size_bytes` are written, and will not change.
  void advance(uint64_t size_bytes) { tell(size_bytes, false); }
  // While it is held, it leaves the processors to work that is more urgent. Finishing lets it go.
  void hold(bool held);
  // Call once, when that is all of the file.
  Digest finish(uint64_t size_bytes);

 private:
  void tell(uint64_t size_bytes, bool ended);
  Digest follow(int fd);

  std::mutex mutex_;
  std::condition_variable told_;
  uint64_t size_bytes_ = 0;
  bool ended_ = false;
  bool held_ = false;
  std::future<Digest> digest_;  // last, since its thread uses the rest
};

}  // namespace aenv::layer
