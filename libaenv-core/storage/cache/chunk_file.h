#pragma once

#include <vector>

#include "base/file.h"
#include "storage/cache/stub.h"

namespace aenv::cache {

// A chunk is the unit in which blobs are fetched, checked and evicted.
constexpr uint64_t kChunkBytes = 32 * kKiB;

inline Path blocks_folder(const Path& state_directory) { return state_directory / "cache/blocks"; }

// The chunks from `first` up to, but not including, `end`.
struct ChunkRange {
  uint64_t first = 0;
  uint64_t end = 0;

  static ChunkRange covering(uint64_t offset_bytes, uint64_t length_bytes) {
    if (length_bytes == 0) return {};
    return {offset_bytes / kChunkBytes, (offset_bytes + length_bytes - 1) / kChunkBytes + 1};
  }
};

// `buffer` is for a read that starts at `offset_bytes` in the blob. This copies into it the part of the
// chunk's `data` that the read overlaps.
void copy_from_chunk(uint64_t chunk, ByteView data, uint64_t offset_bytes, MutableBytes buffer);

// The result of comparing a whole blob with its digests. kNone means that no result is known.
enum class Verdict : uint32_t { kNone = 0, kGood = 0x646f6f67, kBad = 0x21646162 };

// The cached parts of one blob, in a sparse file: the verdict, a checksum for each chunk, then the chunks. A
// chunk is present only if it matches its checksum. So the file is never synced or locked: whatever a crash,
// damage or a concurrent eviction has spoilt simply counts as absent. The class is thread-safe, but only one
// process may write to the file.
class ChunkFile {
 public:
  // With an empty descriptor every chunk is absent.
  ChunkFile(UniqueFd fd, uint64_t blob_size_bytes);

  [[nodiscard]] int fd() const { return fd_.get(); }
  // Whether the file is missing, or has been unlinked.
  [[nodiscard]] bool removed() const;
  [[nodiscard]] uint64_t chunk_count() const { return chunk_count_; }
  [[nodiscard]] uint64_t chunk_size_bytes(uint64_t chunk) const;

  // Fills in the part of a read that lies in one chunk. Returns false if the chunk is absent, or was written
  // with less trust than `required`.
  [[nodiscard]] bool read(uint64_t chunk, uint64_t offset_bytes, MutableBytes buffer,
                          Trust required = Trust::kNone) const;
  // For each chunk, whether the file has a checksum for it. Reading such a chunk may still find it damaged.
  [[nodiscard]] std::vector<bool> listed(ChunkRange chunks) const;
  [[nodiscard]] uint64_t listed_bytes() const;
  [[nodiscard]] Verdict verdict() const;

  // `write` and `erase` reset a verdict of kGood to kNone.
  void write(uint64_t chunk, ByteView data, Trust trust = Trust::kNone) const;
  // Removes chunks. Returns false if the filesystem cannot give their space back.
  bool erase(ChunkRange chunks) const;
  void set_verdict(Verdict verdict) const;

 private:
  [[nodiscard]] uint32_t word(uint64_t index) const;
  void set_word(uint64_t index, uint32_t value) const;

  UniqueFd fd_;
  uint64_t blob_size_bytes_;
  uint64_t chunk_count_;
  uint64_t data_offset_bytes_;
};

// Opens the blob's file in the cache for reading. A file that cannot be opened is treated as empty.
ChunkFile open_cached(const Path& state_directory, const Stub& stub);
// Reads a range of the blob from the cache, and stops at the first chunk that is absent. The bytes may be
// unverified, so the caller must check them.
std::string read_cached(const Path& state_directory, const Stub& stub, uint64_t offset_bytes,
                        uint64_t length_bytes);

}  // namespace aenv::cache
