#pragma once

#include <optional>

#include "base/digest.h"
#include "base/file.h"

namespace aenv::lazy {

// Checksums that let any part of a blob be verified. A blob that aenv-push made ends in a table with the
// SHA-256 of each whole chunk before it. The blob's tail is all that those sums do not cover, including the
// table, and the manifest gives the tail's digest.
class ChunkSums {
 public:
  static uint64_t tail_offset_bytes(uint64_t blob_size_bytes);
  // Returns nullopt unless `tail` has the right length for a blob of this size, and has this digest.
  static std::optional<ChunkSums> from_tail(std::string tail, uint64_t blob_size_bytes, const Digest& digest);

  [[nodiscard]] ByteView tail() const { return as_bytes(tail_); }
  // Whether `chunks` matches the blob's checksums, starting at chunk number `first`. It must consist of whole
  // chunks that lie before the tail.
  [[nodiscard]] bool match(uint64_t first, ByteView chunks) const;

 private:
  ChunkSums(std::string tail, uint64_t count) : tail_(std::move(tail)), count_(count) {}

  std::string tail_;
  uint64_t count_;
};

struct SummedBlob {
  Digest digest;
  uint64_t size_bytes = 0;
  Digest tail;
};

// Appends the table of checksums to the file `fd`, whose size so far is `size_bytes`.
SummedBlob append_chunk_sums(int fd, uint64_t size_bytes, std::string_view name);

}  // namespace aenv::lazy
