#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "base/deadline.h"

namespace aenv {

// Sleeps until `time`. Returns false, without further waiting, if a stop is requested.
inline bool sleep_until(Clock::time_point time, const std::stop_token& stop) {
  std::mutex mutex;  // guards nothing, but a condition variable needs one
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace aenv
