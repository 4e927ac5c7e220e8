#pragma once

#include "base/sha256.h"

namespace aenv::layer {

// Publishing a layer means hashing and syncing it. This does most of both while the file is being written.
class EarlyWriteback {
 public:
  // `fd` is borrowed.
  explicit EarlyWriteback(int fd) : fd_(fd) {}

  // Pass every byte of the file once, in order. Everything before `bytes` must already have been written.
  void note(ByteView bytes);
  Digest finish() { return hash_.finish(); }

 private:
  int fd_;
  Sha256 hash_;
  uint64_t size_bytes_ = 0;
  uint64_t sent_bytes_ = 0;  // how many bytes have had their writeback started
};

}  // namespace aenv::layer
