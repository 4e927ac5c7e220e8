#include "storage/layer/head_start.h"

namespace aenv::layer {

void HeadStart::note(ByteView bytes) {
  // The disk gets something to do at once, and larger pieces later.
  const uint64_t piece_bytes = size_bytes_ < 16 * kMiB ? kMiB : 4 * kMiB;
  const uint64_t ready_bytes = size_bytes_ / piece_bytes * piece_bytes;
  if (ready_bytes > sent_bytes_) {
    // Only advice: the sync when it is published reports any failure.
    ::sync_file_range(fd_, static_cast<off_t>(sent_bytes_), static_cast<off_t>(ready_bytes - sent_bytes_),
                      SYNC_FILE_RANGE_WRITE);
    sent_bytes_ = ready_bytes;
  }
  hash_.update(bytes);
  size_bytes_ += bytes.size();
}

}  // namespace aenv::layer
