#include "server/envd/traffic.h"

#include "cluster/fence.h"
#include "server/common/destination.h"
#include "server/common/reporting.h"
#include "server/envd/envd.h"
#include "server/envd/proxy.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kMinLifeAfterWaking{300};
constexpr size_t kMaxWaitingLinks = 128;

std::optional<Destination> destination_by_signature(const Node& node, const Exchange& exchange) {
  if (!may_be_signed_link(exchange)) return std::nullopt;
  return Destination{find_signer(node.credentials, exchange, kMaxWaitingLinks, [&] {
    std::vector<std::string> ids;
    for (const vm::VmId& id : vm::list_vm_ids(node.store)) ids.push_back(id.text());
    return ids;
  })};
}

// The calls that list, create, restart and remove the code interpreter's contexts. They run no code.
bool is_context_call(const Exchange& exchange) {
  const std::string_view path = exchange.path();
  return (path == "/contexts" || path.starts_with("/contexts/")) &&
         path.find_first_of(".%") == std::string_view::npos;
}

void authorize(const Node& node, const Exchange& exchange, const Sandbox& sandbox, uint16_t port) {
  using Purpose = Credentials::Purpose;
  constexpr std::string_view kAccessToken = "X-Access-Token";
  const auto has = [&](std::string_view header, Purpose purpose) {
    return same_secret(exchange.header(header).value_or(""), node.credentials.token(purpose, sandbox.id()));
  };
  const auto require = [&](std::string_view header, Purpose purpose, ErrorCode code) {
    if (!has(header, purpose)) fail(code, "{} is missing, or is not this sandbox's", header);
  };
  if (port != kEnvdPort && !sandbox.profile.public_traffic)
    require(kTrafficTokenHeader, Purpose::kTraffic, ErrorCode::kDenied);
  if (!sandbox.profile.secure) return;
  if (port == kEnvdPort && exchange.path() != "/health" &&
      (exchange.header(kAccessToken) || !is_signed_for(node.credentials, exchange, sandbox.id()))) {
    require(kAccessToken, Purpose::kEnvd, ErrorCode::kUnauthorized);
  }
  // The JavaScript SDK sends only the traffic token with its /contexts calls, so that token is enough for
  // them.
  if (port == kInterpreterPort && !(is_context_call(exchange) && has(kTrafficTokenHeader, Purpose::kTraffic)))
    require(kAccessToken, Purpose::kEnvd, ErrorCode::kUnauthorized);
}

void auto_resume(Node& node, const Sandbox& sandbox) {
  const Milliseconds ttl = sandbox.vm.lifetime.ttl;
  try {
    node.service.resume(
        sandbox.vm.id,
        ttl.count() > 0 ? std::optional(std::max<Milliseconds>(ttl, kMinLifeAfterWaking)) : std::nullopt,
        node.log);
  } catch (const Error& error) {
    if (is_about_placement(error)) throw;
    // The caller may not have the API key, and the error may name paths on the host, so the details go only
    // to the log.
    node.log.warn(error.what());
    fail(ErrorCode::kUpstreamFailed, "the sandbox could not be resumed");
  }
}

}  // namespace

bool serve_traffic(Node& node, Exchange& exchange) try {
  auto destination = stated_destination(exchange);
  if (!destination) destination = destination_by_signature(node, exchange);
  if (!destination) return false;
  const bool to_envd = destination->port == kEnvdPort;
  exchange.notes.route = to_envd ? "envd " + envd_route(exchange) : "proxy";

  const auto sandbox = find_sandbox(node, destination->sandbox);
  if (!sandbox) fail(ErrorCode::kNotHere, "the sandbox was not found");
  exchange.notes.subject = sandbox->id();
  authorize(node, exchange, *sandbox, destination->port);
  if (sandbox->is_paused()) {
    // The SDKs call /health whenever a pause has cut off a stream. That call must not resume the sandbox.
    if (!sandbox->profile.auto_resume || (to_envd && exchange.path() == "/health"))
      fail(ErrorCode::kUpstreamFailed, "the sandbox is paused");
    auto_resume(node, *sandbox);
  }
  if (to_envd) {
    const QuotaSlot slot(node.quotas, sandbox->id(), QuotaSlot::Kind::kEnvd);
    // Wake the sandbox before the reply begins, while a full node can still answer with an error status. A
    // health check does not wake a sandbox, unless a drain of the node has stored it. A stored sandbox is
    // healthy only if there is room to run it.
    if (vm::is_asleep(sandbox->vm) &&
        (exchange.path() != "/health" || cluster::is_fenced({node.store, sandbox->vm.id})))
      reach_agent(node, sandbox->vm.id);
    serve_envd({node, *sandbox, exchange});
  } else {
    // AgentENV's clients may put "/proxy" before the guest's path.
    const std::string& target = exchange.head().target;
    const bool prefixed =
        destination->by_header && exchange.header("X-Agentenv-Sandbox-Id") && target.starts_with("/proxy/");
    proxy(node, *sandbox, destination->port, prefixed ? target.substr(target.find('/', 1)) : target,
          exchange);
  }
  return true;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotHere) throw;
  // The SDKs recognize a sandbox that is gone or paused only by the status 502.
  mark_not_here(exchange);
  throw error.with_code(ErrorCode::kUpstreamFailed);
}

}  // namespace aenv::server
