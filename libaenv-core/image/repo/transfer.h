#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "base/bytes.h"
#include "base/deadline.h"
#include "base/error.h"
#include "storage/layer/byte_range.h"

// Terms that every kind of transfer shares.
namespace aenv::repo {

// Takes bytes in order, each once, and may throw to end the transfer.
using Sink = std::function<void(ByteView)>;

using layer::ByteRange;

// Whether a Sink failed because our own disk has no room. Neither a retry nor another server can mend that.
inline bool is_out_of_disk_space(const Error& error) {
  return error.code() == ErrorCode::kDiskFull || error.code() == ErrorCode::kLowDiskSpace;
}

// Part of a local file, which is borrowed.
struct FileRange {
  int fd = -1;
  ByteRange range;
};

// When a transfer gives up, retries included: at the deadline, or when a stop is requested. Either way the
// error is kRetry.
struct TransferLimit {
  Deadline deadline = Deadline::never();
  std::stop_token stop;
};

}  // namespace aenv::repo
