#pragma once

#include <memory>
#include <mutex>

#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"

namespace aenv::cache {

// Reads a remote blob. Cached chunks come straight from the cache's file, and the rest through the fetcher,
// which stays running while a reader exists. A reader is thread-safe. Ranges must lie inside the blob.
class BlobReader {
 public:
  BlobReader(Path state_directory, Stub stub);

  [[nodiscard]] const Stub& stub() const { return stub_; }

  // Fills the buffer. If the source is down, this waits for as long as the setting fetch-timeout allows, and
  // then throws kRetry.
  void read(uint64_t offset_bytes, MutableBytes buffer);
  // Like `read`, but what it fetches does not enter the cache.
  void read_through(uint64_t offset_bytes, MutableBytes buffer) const;
  // Makes the next read of these bytes fetch them again.
  void forget(uint64_t offset_bytes, uint64_t length_bytes) const;
  // Tells the fetcher that this range of the layer's contents was read, in case it is recording a trace of
  // reads for later prefetching. This never waits or fails.
  void report(uint64_t offset_bytes, uint64_t length_bytes);

 private:
  std::shared_ptr<const ChunkFile> file();
  void reopen_file();
  void watch(bool may_launch);

  const Path state_directory_;
  const Stub stub_;
  const std::string stub_text_;

  // Keeps one read from replacing `file_` while another read copies the pointer.
  std::mutex file_mutex_;
  std::shared_ptr<const ChunkFile> file_;

  // Keeps concurrent reads from reconnecting or closing the watch connection while another uses it.
  std::mutex watch_mutex_;
  UniqueFd watch_;  // empty while no fetcher runs
  Deadline next_watch_ = Deadline::never();
  bool reporting_ = false;
};

}  // namespace aenv::cache
