#include "storage/layer/early_writeback.h"

namespace aenv::layer {

void EarlyWriteback::note(ByteView bytes) {
  // Small pieces at first give the disk work at once. Larger ones later need fewer calls.
  const uint64_t piece_bytes = size_bytes_ < 16 * kMiB ? kMiB : 4 * kMiB;
  const uint64_t ready_bytes = size_bytes_ / piece_bytes * piece_bytes;
  if (ready_bytes > sent_bytes_) {
    // This only starts the writing. The sync at publication reports any failure.
    ::sync_file_range(fd_, static_cast<off_t>(sent_bytes_), static_cast<off_t>(ready_bytes - sent_bytes_),
                      SYNC_FILE_RANGE_WRITE);
    sent_bytes_ = ready_bytes;
  }
  hash_.update(bytes);
  size_bytes_ += bytes.size();
}

}  // namespace aenv::layer
