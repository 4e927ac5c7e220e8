#pragma once

#include <sys/mman.h>

#include <utility>

#include "base/bytes.h"
#include "base/error.h"

namespace aenv {

// Sole owner of a memory mapping. Unlike the heap, it gives its pages back to the host when it is destroyed.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  }

  // Maps zero-filled private memory, whose pages are allocated at once.
  static Mapping anonymous(size_t size_bytes) { return make(size_bytes, MAP_PRIVATE); }
  // Like `anonymous`, but shared with child processes until they exec.
  static Mapping shared(size_t size_bytes) { return make(size_bytes, MAP_SHARED); }

  // Maps part of a file, shared with every process that maps it. Its pages are read when they are touched.
  static Mapping of_file(int fd, uint64_t offset_bytes, size_t size_bytes, int protection) {
    return adopt(::mmap(nullptr, size_bytes, protection, MAP_SHARED, fd, static_cast<off_t>(offset_bytes)),
                 size_bytes);
  }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

 private:
  static Mapping make(size_t size_bytes, int sharing) {
    if (size_bytes == 0) return {};
    return adopt(
        ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
        size_bytes);
  }
  static Mapping adopt(void* start, size_t size_bytes) {
    Mapping mapping;
    if (start == MAP_FAILED) fail_errno("allocating {} bytes", size_bytes);
    mapping.bytes_ = {static_cast<std::byte*>(start), size_bytes};
    return mapping;
  }

  MutableBytes bytes_;
};

}  // namespace aenv
