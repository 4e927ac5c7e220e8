#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <thread>

#include "base/fd.h"
#include "base/progress.h"

namespace aenv::lazy {

// Serves each client of a Unix socket on a thread of its own. The destructor waits for those threads. Only
// one thread may call the methods.
class ClientThreads {
 public:
  // An exception from `serve` ends only that connection. Whenever a connection ends, `on_done` is called on
  // its thread.
  ClientThreads(std::function<void(int socket)> serve, std::function<void()> on_done, Progress& log)
      : serve_(std::move(serve)), on_done_(std::move(on_done)), log_(log) {}

  void accept(int listener);
  void forget_done();
  [[nodiscard]] bool empty() const { return clients_.empty(); }
  // Shuts down every connection. What the clients have already sent can still be read.
  void hang_up();
  void join() { clients_.clear(); }

 private:
  struct Client {
    UniqueFd socket;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  const std::function<void(int)> serve_;
  const std::function<void()> on_done_;
  Progress& log_;
  std::list<Client> clients_;
};

}  // namespace aenv::lazy
