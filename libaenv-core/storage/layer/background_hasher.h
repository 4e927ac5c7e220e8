#pragma once

#include <condition_variable>
#include <future>
#include <mutex>

#include "base/digest.h"

namespace aenv::layer {

// Hashes a growing file and starts writing it to the disk, as EarlyWriteback does, but on a thread of its
// own. That thread reads behind the writer, and so never delays it.
class BackgroundHasher {
 public:
  // `fd` is borrowed, and must be readable.
  explicit BackgroundHasher(int fd);
  BackgroundHasher(const BackgroundHasher&) = delete;
  BackgroundHasher& operator=(const BackgroundHasher&) = delete;
  ~BackgroundHasher();

  // Announces that the file's first `size_bytes` are written, and will not change.
  void advance(uint64_t size_bytes) { set_size(size_bytes, false); }
  // Pauses or resumes the thread, so that more urgent work can have the processors. `finish` also resumes the
  // thread.
  void hold(bool held);
  // Call this once, when the file is complete. Returns the file's digest.
  Digest finish(uint64_t size_bytes);

 private:
  void set_size(uint64_t size_bytes, bool ended);
  Digest follow(int fd);

  // Guards the next fields, so that the reading thread cannot miss an update between checking them and
  // waiting.
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t size_bytes_ = 0;
  bool ended_ = false;
  bool held_ = false;
  // Declared last, because its thread uses the other members.
  std::future<Digest> digest_;
};

}  // namespace aenv::layer
