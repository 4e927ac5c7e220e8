#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/error.h"
#include "base/fd.h"

namespace aenv::net {

// A stream socket whose other end is served by a function, on a thread of its own. The stream ends when the
// function returns. If the function throws, reading from the socket fails after the last byte.
class Tunnel {
 public:
  // It must return soon after `stop` is requested.
  using Carrier = std::function<void(int stream, const std::stop_token& stop)>;

  explicit Tunnel(Carrier carrier);
  Tunnel(const Tunnel&) = delete;
  Tunnel& operator=(const Tunnel&) = delete;
  // Aborts the function, and does not wait for it.
  ~Tunnel() { abort(); }

  // It does not block.
  [[nodiscard]] int socket() const { return socket_->get(); }
  void abort();
  // Waits for the function to end, and returns what it threw. Call this at most once.
  std::optional<Error> await_end() { return end_.get(); }

 private:
  std::shared_ptr<UniqueFd> socket_;
  std::stop_source stop_;
  std::future<std::optional<Error>> end_;
};

}  // namespace aenv::net
