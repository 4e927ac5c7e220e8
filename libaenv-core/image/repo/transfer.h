#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "base/bytes.h"
#include "base/deadline.h"
#include "storage/layer/byte_range.h"

// Terms that every kind of transfer shares.
namespace aenv::repo {

// Takes bytes in order, each once, and may throw to end the transfer.
using Sink = std::function<void(ByteView)>;

using layer::ByteRange;

// Part of a local file, which is borrowed.
struct FileRange {
  int fd = -1;
  ByteRange range;
};

// When to give up, retries included. Either way the error is kRetry.
struct Patience {
  Deadline deadline = Deadline::never();
  std::stop_token stop;
};

}  // namespace aenv::repo
