#pragma once

#include <mutex>
#include <string>

#include "base/process.h"
#include "base/progress.h"
#include "client/login.h"
#include "client/relay_messages.h"
#include "service/wire.h"

namespace aenv::client {

// A command's connection to a server. The connections belong to a helper process, so that commands need not
// load TLS, and so that something is left to clean up when a command is killed. Thread-safe.
class Relay {
 public:
  // `patience` is how long a GET may take.
  Relay(const Login& login, Milliseconds patience);
  ~Relay();

  // A GET, which is repeated if the server cannot be reached.
  template <typename Result>
  Result get(const std::string& target) {
    return service::decode_body<Result>(get_document(target), reply_name());
  }
  // Any other request. It may take long, and its warnings go to `progress`.
  template <typename Result = service::Nothing, typename Body = service::Nothing>
  Result send(std::string_view method, const std::string& target, const Body& body = {},
              Progress& progress = no_progress()) {
    return service::decode_body<Result>(send_document(method, target, service::encode_body(body), progress),
                                        reply_name());
  }
  // Returns a socket whose other end is the server's.
  UniqueFd upgrade(const std::string& target, std::string_view protocol);

  // Until `path` is released, the helper sends it a DELETE when this process ends. With `renew`, it also
  // tells the server now and then that the VM there is still wanted.
  void hold(const std::string& path, bool renew);
  void release(const std::string& path);

  [[nodiscard]] const std::string& url() const { return url_; }

 private:
  Relay(const Login& login, Milliseconds patience, std::pair<UniqueFd, UniqueFd> sockets);
  [[nodiscard]] std::string reply_name() const { return "the reply of " + url_; }
  Document get_document(const std::string& target);
  Document send_document(std::string_view method, const std::string& target, const Document& body,
                         Progress& progress);
  void tell(const Document& message, std::span<const int> fds = {});
  // Returns the reply's body, or throws its error. The call's own socket is left in `socket`.
  Document exchange(const RelayCall& call, UniqueFd& socket);

  const std::string url_;
  const Milliseconds patience_;
  std::mutex mutex_;  // keeps the messages of two threads from mixing on `control_`
  UniqueFd control_;
  Child helper_;
};

// The helper's side: serves the Relay at the other end of `control` until that closes, and exits.
[[noreturn]] void serve_relay(int control);

}  // namespace aenv::client
