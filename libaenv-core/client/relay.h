#pragma once

#include <mutex>
#include <string>

#include "base/process.h"
#include "base/progress.h"
#include "client/login.h"
#include "client/relay_messages.h"
#include "service/wire.h"

namespace aenv::client {

// Sends a command's requests to a server, through a helper process that owns the network connections. That
// way commands need not load TLS, and the helper can clean up when a command is killed. Thread-safe.
class Relay {
 public:
  // `timeout` is how long a GET may take.
  Relay(const Login& login, Milliseconds timeout);
  ~Relay();

  // Sends a GET, and retries it if the server cannot be reached.
  template <typename Result>
  Result get(const std::string& target) {
    return service::decode_body<Result>(get_document(target), reply_name());
  }
  // Sends a request other than a GET, which may take a long time. The server's warnings go to `progress`.
  template <typename Result = service::Nothing, typename Body = service::Nothing>
  Result send(std::string_view method, const std::string& target, const Body& body = {},
              Progress& progress = no_progress()) {
    return service::decode_body<Result>(send_document(method, target, service::encode_body(body), progress),
                                        reply_name());
  }
  // Makes an HTTP upgrade to `protocol`, and returns a socket that the helper tunnels to the server.
  UniqueFd upgrade(const std::string& target, std::string_view protocol);

  // Tells the helper to send a DELETE to `path` when this process ends, unless `release` is called first.
  // With `renew`, `path` is that of a VM, and the helper also renews the node's hold on the VM every few
  // seconds.
  void hold(const std::string& path, bool renew);
  void release(const std::string& path);

  [[nodiscard]] const std::string& url() const { return url_; }

 private:
  Relay(const Login& login, Milliseconds timeout, std::pair<UniqueFd, UniqueFd> sockets);
  [[nodiscard]] std::string reply_name() const { return "the reply of " + url_; }
  Document get_document(const std::string& target);
  Document send_document(std::string_view method, const std::string& target, const Document& body,
                         Progress& progress);
  void tell(const Document& message, std::span<const int> fds = {});
  // Has the helper make one call. Returns the reply's body, or throws the error that the reply reports.
  // `socket` receives the socket on which the helper answered, which becomes the tunnel after an upgrade.
  Document exchange(const RelayCall& call, UniqueFd& socket);

  const std::string url_;
  const Milliseconds get_timeout_;
  std::mutex mutex_;  // keeps the messages of two threads from mixing on `control_`
  UniqueFd control_;
  Child helper_;
};

// The helper's main function. It serves the Relay at the other end of `control`, and exits when that end
// closes.
[[noreturn]] void serve_relay(int control);

}  // namespace aenv::client
