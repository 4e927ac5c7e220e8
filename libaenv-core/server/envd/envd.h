#pragma once

#include "server/common/sandboxes.h"
#include "server/envd/guest_channel.h"
#include "server/envd/guest_files.h"
#include "server/envd/rpc.h"

// envd's protocol, which we serve on the host and carry out through the guest's agent.
namespace aenv::server {

// One request to envd, with the sandbox that it is for.
struct Envd {
  Node& node;
  const Sandbox& sandbox;
  Exchange& exchange;

  [[nodiscard]] UniqueFd agent() const { return reach_agent(node, sandbox.vm.id); }
  [[nodiscard]] GuestChannel channel() const { return {agent(), exchange.stream().fd()}; }
  [[nodiscard]] std::string user_or_default(const std::string& chosen) const {
    return chosen.empty() ? sandbox.vm.checkpoint.defaults.user : chosen;
  }
  // The image's variables, followed by the sandbox's.
  [[nodiscard]] std::vector<std::string> environment() const {
    std::vector<std::string> entries = sandbox.vm.checkpoint.defaults.env;
    for (const auto& [name, value] : sandbox.profile.variables)
      entries.push_back(fmt::format("{}={}", name, value));
    return entries;
  }
};

struct RpcMethod {
  std::string_view path;
  void (*handler)(const Envd&, Rpc&);
  bool streams = false;
};

// Each of these is defined in the file of the same name.
std::vector<RpcMethod> process_service();
std::vector<RpcMethod> filesystem_service();

// GET and POST /files.
void download_file(const Envd& envd);
void upload_files(const Envd& envd);
// GET /metrics.
void report_usage(const Envd& envd);

// Turns "KEY=VALUE" entries into a JSON object. If a key is repeated, its last value wins.
Json entries_as_object(const std::vector<std::string>& entries);
// Waits for the agent's next frame, and meanwhile sends `keepalive` to the client at intervals. Throws
// kUpstreamTimeout once the call's deadline passes.
agent::Frame await_event(Rpc& rpc, GuestChannel& channel, const Json& keepalive);

// The route's pattern, for the log. An unknown route is kNotFound.
std::string envd_route(const Exchange& exchange);
void serve_envd(const Envd& envd);

}  // namespace aenv::server
