#include "http/server.h"

#include <sys/socket.h>

#include <thread>

#include "base/json.h"
#include "base/socket.h"
#include "net/tcp.h"

namespace aenv::http {
namespace {

// This is longer than clients keep an unused connection, so that the client closes it before we do.
constexpr std::chrono::minutes kIdleClientTimeout{10};
constexpr std::chrono::seconds kDrainTimeout{2};
constexpr Milliseconds kPollInterval{10};

// The open connections, and since when each has had no request in progress.
class Connections {
 public:
  // At the limit, the connection that has been idle longest is closed, so that silent clients cannot keep
  // others out.
  bool add(int socket, size_t max) {
    const std::lock_guard lock(mutex_);
    if (idle_since_.size() >= max) {
      const auto oldest =
          std::ranges::min_element(idle_since_, {}, &decltype(idle_since_)::value_type::second);
      if (oldest->second == kBusy) return false;
      ::shutdown(oldest->first, SHUT_RDWR);
      idle_since_.erase(oldest);
    }
    idle_since_[socket] = Clock::now();
    return true;
  }
  // Marks a connection as busy or idle. Returns false if it must end, because it was closed as idle or the
  // server is stopping.
  bool mark(int socket, bool busy) {
    const std::lock_guard lock(mutex_);
    const auto entry = idle_since_.find(socket);
    if (entry == idle_since_.end() || stopping_) return false;
    entry->second = busy ? kBusy : Clock::now();
    return true;
  }
  void remove(int socket) {
    const std::lock_guard lock(mutex_);
    idle_since_.erase(socket);
  }
  // Ends the connections that are idle, and returns how many are not.
  size_t wind_down() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    std::erase_if(idle_since_, [](const auto& entry) {
      if (entry.second != kBusy) ::shutdown(entry.first, SHUT_RDWR);
      return entry.second != kBusy;
    });
    return idle_since_.size();
  }

 private:
  static constexpr Clock::time_point kBusy = Clock::time_point::max();

  // Keeps a connection from being closed as idle just as its thread begins a request on it.
  std::mutex mutex_;
  std::map<int, Clock::time_point> idle_since_;
  bool stopping_ = false;
};

void serve_connection(const Handlers& handlers, Connections& connections, int socket, const Tls* tls,
                      const ServerOptions& options) {
  net::tune_for_relay(socket);
  const auto stream = Stream::to_client(socket, tls);
  MessageReader reader(*stream, MessageReader::Kind::kRequests);
  for (Clock::duration idle = options.client_timeout; reader.await_message(Deadline::after(idle));
       idle = kIdleClientTimeout) {
    Head head;
    std::optional<Error> malformed;
    try {
      head = reader.read_head(Deadline::after(options.client_timeout));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kClientGone) throw;
      malformed = error;
    }
    if (!connections.mark(socket, true)) return;
    Exchange exchange(*stream, reader, std::move(head), options.client_timeout);
    handlers.handle(exchange, malformed);
    if (!exchange.reply_is_whole()) return net::reset_on_close(socket);
    if (connections.mark(socket, false) && exchange.allows_another()) continue;
    stream->send_close_notify();
    return net::shutdown_and_drain(socket, Deadline::after(kDrainTimeout));
  }
}

void turn_away(int socket) {
  const std::string body = dump_json({{"code", 429}, {"message", "the server has too many connections"}});
  const std::string reply = format_head(status_line(429), {{"Retry-After", "1"},
                                                           {"Connection", "close"},
                                                           {"Content-Type", "application/json"},
                                                           {"Content-Length", std::to_string(body.size())}}) +
                            body;
  ::send(socket, reply.data(), reply.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  net::shutdown_and_drain(socket, Deadline::after(kPollInterval));
}

void accept_one(const Handlers& handlers, const Port& port, const std::shared_ptr<Connections>& connections,
                const ServerOptions& options) {
  const auto client = std::make_shared<UniqueFd>(accept_client(port.listener.get()));
  if (!*client) return;
  if (!connections->add(client->get(), options.max_connections)) {
    if (!port.tls) turn_away(client->get());
    return;
  }
  ScopeExit forget([&] { connections->remove(client->get()); });
  std::thread([&handlers, &port, &options, connections, client] {
    try {
      serve_connection(handlers, *connections, client->get(), port.tls ? &*port.tls : nullptr, options);
    } catch (const std::exception&) {
      // The client failed or fell silent between requests.
    }
    connections->remove(client->get());
  }).detach();
  forget.dismiss();
}

}  // namespace

void serve(const Handlers& handlers, std::vector<Port>& ports, int stop_fd, const ServerOptions& options,
           Log& log) {
  const auto connections = std::make_shared<Connections>();
  const auto accept_until = [&](int end_fd, Deadline deadline) {
    std::vector<pollfd> fds;
    for (const Port& port : ports) fds.push_back({port.listener.get(), POLLIN, 0});
    fds.push_back({end_fd, POLLIN, 0});
    while (!deadline.passed() && poll_until(fds, deadline) && fds.back().revents == 0) {
      try {
        for (size_t i = 0; i < ports.size(); ++i) {
          if (fds[i].revents != 0) accept_one(handlers, ports[i], connections, options);
        }
      } catch (const std::exception& error) {
        // Descriptors or threads have run out, until some client leaves.
        log.warn(error.what());
        std::this_thread::sleep_for(10 * kPollInterval);
      }
    }
  };
  accept_until(stop_fd, Deadline::never());

  const Deadline deadline = Deadline::after(options.stop_timeout);
  Pipe prepared = make_pipe();
  std::thread([&handlers, &log, deadline, done = std::move(prepared.write_end)] {
    try {
      handlers.before_stop(deadline);
    } catch (const std::exception& error) {
      log.warn(error.what());
    }
  }).detach();
  accept_until(prepared.read_end.get(), deadline);

  for (Port& port : ports) port.listener.reset();
  const auto unfinished = [&] { return connections->wind_down() + handlers.other_work(); };
  log.write("info", "stopping", {{"in_progress", unfinished()}});
  while (unfinished() > 0 && !deadline.passed()) std::this_thread::sleep_for(kPollInterval);
  log.write("info", "stopped", {{"cut_off", unfinished()}});
}

}  // namespace aenv::http
