#pragma once

#include "http/exchange.h"
#include "http/log.h"

namespace aenv::http {

struct Port {
  UniqueFd listener;
  std::optional<Tls> tls;
};

struct Handlers {
  // Answers a request. If the request could not be parsed, `malformed` holds the error to report. It must
  // throw nothing.
  std::function<void(Exchange&, const std::optional<Error>& malformed)> handle;
  // Runs once `stop_fd` is readable, while requests are still served.
  std::function<void(Deadline)> before_stop = [](Deadline) {};
  // Counts the work that is in progress besides requests, which a stop waits for too.
  std::function<size_t()> other_work = [] { return 0; };
};

struct ServerOptions {
  size_t max_connections = 1024;
  Milliseconds client_timeout{60'000};
  Milliseconds stop_timeout{20'000};
};

// Serves each connection on a thread of its own, since the library's calls block, until `stop_fd` is
// readable. Work in progress then has `stop_timeout` to finish. Its threads may still run afterwards, so the
// caller must end the process without destroying anything.
void serve(const Handlers& handlers, std::vector<Port>& ports, int stop_fd, const ServerOptions& options,
           Log& log);

}  // namespace aenv::http
