#pragma once

#include "service/lifecycle.h"
#include "server/node/router.h"
#include "base/json.h"
#include "vm/ops/snapshot.h"
#include "vm/ops/start.h"

// What the routes under /aenv/ share. Their one client is client/, which has the documents' formats.
namespace aenv::server {

// One request of a command. The warnings that it is given go back with the reply.
class Call final : public Progress {
 public:
  Call(Node& serving, Exchange& request, const Parameters& found)
      : node(serving), exchange(request), parameters(found) {}

  // Reads the body, and returns what `decode` makes of it. Whatever is malformed is a 400.
  template <typename Decode>
  auto read(Decode&& decode) {
    const Json body = read_object();
    try {
      return decode(body);
    } catch (const Json::exception& error) {
      refuse(400, "the request is malformed: {}", error.what());
    }
  }
  // The VM that the path names.
  vm::VmRecord load_vm();
  void expect_upgrade(std::string_view protocol);
  // Returns what the client has already sent in the new protocol.
  std::string upgrade(std::string_view protocol);

  void warn(std::string_view message) override;
  // Sends what `handler` returns, unless it has replied itself; or what it throws, with its kind.
  void answer(Json (*handler)(Call&));

  Node& node;
  Exchange& exchange;
  const Parameters& parameters;

 private:
  Json read_object();

  std::mutex mutex_;
  std::vector<std::string> warnings_;
};

template <Json (*Handler)(Call&)>
void as_route(Node& node, Exchange& exchange, const Parameters& parameters) {
  Call(node, exchange, parameters).answer(Handler);
}

// Each is in the file of its name.
Routes command_build_routes();
Routes command_record_routes();
Routes command_start_routes();
Routes command_vm_routes();

// For using it on this node. None is kNotFound.
store::Entry load_ref(Node& node, const std::string& ref);
// kUsage for a source that is not a registry: a file here, or a bucket that only the operator may name.
void check_source(std::string_view word);

// Turns a client's rules into a limit, which cannot open what the operator's policy does not.
void confine_network(const Node& node, vm::NetworkRequest& request);

}  // namespace aenv::server
