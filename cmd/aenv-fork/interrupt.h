#pragma once

#include <atomic>
#include <functional>
#include <stop_token>
#include <thread>

#include "base/fd.h"

namespace aenv::forks {

// Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that reports can be finished. If a second
// signal arrives, or stopping takes too long, the process dies at once. Construct this before any other
// thread starts, so that all threads inherit its signal mask.
class InterruptWatch {
 public:
  // `tick` is called several times a second.
  explicit InterruptWatch(std::function<void()> tick);
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  [[nodiscard]] std::stop_token token() const { return interrupted_.get_token(); }
  // If a signal has arrived, kills this process with that signal, so that a calling shell stops too.
  void die_if_interrupted() const;

 private:
  void watch();

  std::function<void()> tick_;
  UniqueFd signals_;
  Pipe alive_ = make_pipe();
  std::stop_source interrupted_;
  std::atomic<int> signal_ = 0;
  std::jthread thread_;
};

}  // namespace aenv::forks
