#pragma once

// The native routes, under /aenv/, pass the calls of client/remote_service.h on to this node's service.
// service/wire.h has their bodies.

#include <mutex>

#include "base/units.h"
#include "server/common/requests.h"
#include "server/common/route.h"
#include "service/wire.h"

namespace aenv::server::native {

// One request from a remote command. The warnings that the service gives to this Progress are sent back with
// the reply.
class Call final : public Progress {
 public:
  Call(Node& serving, Exchange& request, const Parameters& found)
      : node(serving), exchange(request), parameters(found) {}

  template <typename Body>
  Body read() {
    return service::parse_request_body<Body>(exchange.read_whole_body(kMaxBodyBytes));
  }

  // The VM that the path names.
  vm::VmRecord load_vm() { return load_requested_vm(node, exchange, parameters.at(0)); }

  void expect_upgrade(std::string_view protocol);
  // Switches the connection to `protocol`, and returns any bytes that the client has already sent in that
  // protocol.
  std::string upgrade(std::string_view protocol);

  void warn(std::string_view message) override;

  // Runs `handler`, and replies with its result or with the error that it throws. No result is sent if the
  // handler has already replied.
  void answer(const std::function<Document()>& handler);

  Node& node;
  service::LocalService& service = node.service;
  Exchange& exchange;
  const Parameters& parameters;

 private:
  static constexpr size_t kMaxBodyBytes = 4 * kMiB;

  std::mutex mutex_;  // guards `warnings_`, since the service may warn from several threads at once
  std::vector<std::string> warnings_;
};

// Adapts `Handler`, a function that takes a Call and returns a result or void, to a Route's handler.
template <auto Handler>
void as_route(Node& node, Exchange& exchange, const Parameters& parameters) {
  Call call(node, exchange, parameters);
  call.answer([&] {
    if constexpr (std::is_void_v<decltype(Handler(call))>) {
      Handler(call);
      return Document();
    } else {
      return service::encode_body(Handler(call));
    }
  });
}

}  // namespace aenv::server::native
