#pragma once

#include <sys/mman.h>

#include "base/bytes.h"
#include "base/error.h"

namespace aenv::block {

// Page-aligned memory for a thread that serves requests. It uses no RAM until it is touched.
class Buffer {
 public:
  explicit Buffer(size_t size_bytes) {
    void* start = ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) fail_errno("making a buffer of {} bytes", size_bytes);
    ::madvise(start, size_bytes, MADV_NOHUGEPAGE);
    ::madvise(start, size_bytes, MADV_DONTFORK);
    bytes_ = {static_cast<std::byte*>(start), size_bytes};
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { ::munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }
  // Gives the memory back to the host. The buffer then reads as zeros.
  void forget() const { ::madvise(bytes_.data(), bytes_.size(), MADV_DONTNEED); }

 private:
  MutableBytes bytes_;
};

}  // namespace aenv::block
