#include "image/lazy/chunk_sums.h"

#include "base/sha256.h"
#include "storage/cache/chunk_file.h"

namespace aenv::lazy {
namespace {

using cache::kChunkBytes;

constexpr uint64_t kSumBytes = sizeof(Digest::Bytes);

}  // namespace

uint64_t ChunkSums::tail_offset_bytes(uint64_t blob_size_bytes) {
  return blob_size_bytes / (kChunkBytes + kSumBytes) * kChunkBytes;
}

std::optional<ChunkSums> ChunkSums::from_tail(std::string tail, uint64_t blob_size_bytes,
                                              const Digest& digest) {
  const uint64_t covered_bytes = tail_offset_bytes(blob_size_bytes);
  if (tail.size() != blob_size_bytes - covered_bytes || sha256(tail) != digest) return std::nullopt;
  return ChunkSums(std::move(tail), covered_bytes / kChunkBytes);
}

bool ChunkSums::match(uint64_t first, ByteView chunks) const {
  const ByteView table = tail().last(count_ * kSumBytes);
  for (uint64_t chunk = first; !chunks.empty(); ++chunk, chunks = chunks.subspan(kChunkBytes)) {
    if (chunk >= count_ || chunks.size() < kChunkBytes) return false;
    const Digest actual = sha256(as_text(chunks.first(kChunkBytes)));
    if (as_text(actual.bytes()) != as_text(table.subspan(chunk * kSumBytes, kSumBytes))) return false;
  }
  return true;
}

SummedBlob append_chunk_sums(int fd, uint64_t size_bytes, std::string_view name) {
  Sha256 whole;
  std::string table;
  std::string chunk(kChunkBytes, '\0');
  uint64_t at = 0;
  for (; size_bytes - at >= kChunkBytes; at += kChunkBytes) {
    pread_exact(fd, as_mutable_bytes(chunk), at, name);
    whole.update(as_bytes(chunk));
    table += as_text(sha256(chunk).bytes());
  }
  std::string tail(size_bytes - at, '\0');
  pread_exact(fd, as_mutable_bytes(tail), at, name);
  tail += table;
  whole.update(as_bytes(tail));
  pwrite_all(fd, as_bytes(table), size_bytes, name);
  return {whole.finish(), size_bytes + table.size(), sha256(tail)};
}

}  // namespace aenv::lazy
