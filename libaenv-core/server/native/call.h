#pragma once

// The native routes, under /aenv/, pass the calls of client/remote_service.h on to this node's service.
// service/wire.h has their bodies.

#include <mutex>

#include "base/units.h"
#include "server/common/requests.h"
#include "server/common/route.h"
#include "service/wire.h"

namespace aenv::server::native {

// One request of a command. The warnings that it is given go back with the reply.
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
  // Returns what the client has already sent in the new protocol.
  std::string upgrade(std::string_view protocol);

  void warn(std::string_view message) override;

  // Sends what `handler` returns, unless it has replied itself, or else the error that it throws.
  void answer(const std::function<Document()>& handler);

  Node& node;
  service::LocalService& service = node.service;
  Exchange& exchange;
  const Parameters& parameters;

 private:
  static constexpr size_t kMaxBodyBytes = 4 * kMiB;

  std::mutex mutex_;  // the service may warn from several threads
  std::vector<std::string> warnings_;
};

// Makes a Route's handler of a function that takes a Call, and returns its result or nothing.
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
