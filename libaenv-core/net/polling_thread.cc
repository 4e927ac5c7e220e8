#include "net/polling_thread.h"

#include <csignal>

namespace aenv::net {

PollingThread::PollingThread(std::function<void(int stop_fd)> step)
    : thread_([stop_fd = stop_.read_end.get(), step = std::move(step)] {
        sigset_t broken_pipe;
        ::sigemptyset(&broken_pipe);
        ::sigaddset(&broken_pipe, SIGPIPE);
        ::pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
        for (Milliseconds pause{0}; !wait_readable(stop_fd, Deadline::after(pause));) {
          try {
            step(stop_fd);
            pause = {};
          } catch (const std::exception&) {
            pause = kRetryInterval;
          }
        }
      }) {}

PollingThread::~PollingThread() {
  [[maybe_unused]] const ssize_t written = ::write(stop_.write_end.get(), "", 1);
  thread_.join();
}

}  // namespace aenv::net
