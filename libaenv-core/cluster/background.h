#pragma once

#include <stop_token>

#include "base/deadline.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/stoppable_sleep.h"

// Helpers for work that a thread repeats in the background.
namespace aenv::cluster {

// Returns false if a stop was requested before the time was up.
inline bool sleep_unless_stopped(const std::stop_token& stop, Clock::duration time) {
  return sleep_until(Clock::now() + time, stop);
}

// Logs a lasting failure when it begins, and then once a minute.
class RepeatedWarning {
 public:
  explicit RepeatedWarning(Progress& log) : log_(log) {}

  void report(std::string_view doing, const std::exception& error) {
    if (!next_.passed()) return;
    log_.warn(fmt::format("{}: {}", doing, error.what()));
    next_ = Deadline::after(std::chrono::minutes(1));
  }
  void clear() { next_ = Deadline::after({}); }

 private:
  Progress& log_;
  Deadline next_ = Deadline::after({});
};

}  // namespace aenv::cluster
