#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "base/deadline.h"
#include "base/progress.h"

namespace aenv::cli {

// Shows a progress bar on stderr, unless stderr is not a terminal or the work ends almost at once. The
// destructor erases the bar. Warnings are printed whether or not a bar is shown.
class TerminalProgress final : public Progress {
 public:
  TerminalProgress();
  ~TerminalProgress() override;

  void begin(std::string_view step, uint64_t total, Unit unit) override;
  void advance(uint64_t amount) override { done_ += amount; }
  void warn(std::string_view message) override;

 private:
  void draw_until_stopped(const std::stop_token& stop);
  [[nodiscard]] std::string line() const;

  // Keeps the thread `painter_` from drawing a step that `begin` has only half replaced.
  std::mutex mutex_;
  std::string step_;
  uint64_t total_ = 0;
  Unit unit_ = Unit::kItems;
  Clock::time_point began_;
  std::atomic<uint64_t> done_ = 0;
  std::jthread painter_;
};

}  // namespace aenv::cli
