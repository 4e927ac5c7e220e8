#pragma once

#include <functional>
#include <thread>

#include "base/fd.h"

namespace aenv::net {

// A thread that calls `step` again and again until this object is destroyed. It and the threads that it
// starts have SIGPIPE blocked. After a step that throws, as when descriptors or threads have run out, it
// waits for kRetryInterval.
class PollingThread {
 public:
  static constexpr Milliseconds kRetryInterval{500};

  // `step` must return when `stop_fd` becomes readable.
  explicit PollingThread(std::function<void(int stop_fd)> step);
  ~PollingThread();

 private:
  const Pipe stop_ = make_pipe();
  std::thread thread_;
};

}  // namespace aenv::net
