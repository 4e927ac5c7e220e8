#pragma once

#include <mutex>
#include <string_view>

#include "base/error.h"
#include "image/repo/transfer.h"

namespace aenv::repo {

// Locks a mutex that another thread may hold for a whole request to a server. Throws kRetry if `limit`
// runs out first.
inline std::unique_lock<std::timed_mutex> lock_within(std::timed_mutex& mutex, const TransferLimit& limit,
                                                      std::string_view awaited) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(Milliseconds(100))) {
    if (limit.deadline.passed() || limit.stop.stop_requested())
      fail(ErrorCode::kRetry, "gave up waiting for {}", awaited);
  }
  return lock;
}

}  // namespace aenv::repo
