#include "server/node/router.h"
#include "server/common/destination.h"
#include "server/common/reporting.h"
#include "server/gateway/routing.h"

namespace aenv::gateway {
namespace {

void reply_with_metrics(Gateway& gateway, Exchange& exchange) {
  exchange.reply_text(
      200, service::kMetricsType,
      gateway.metrics.text() +
          service::gauge("aenv_cluster_nodes", gateway.view.members()->size(), "Members of the cluster.") +
          service::gauge("aenv_cluster_sandboxes", gateway.view.sandbox_count(),
                         "Sandboxes bound to a node."));
}

void dispatch(Gateway& gateway, Exchange& exchange, const server::Route& route,
              const Parameters& parameters) {
  switch (route.routing) {
    using enum server::Routing;
    case kAnyNode:
      return to_any_node(gateway, exchange);
    case kNamedNode:
      return to_named_node(gateway, exchange, parameters.at(0));
    case kGatewayItself:
      return route.pattern == "/metrics" ? reply_with_metrics(gateway, exchange) : exchange.reply(204);
    case kOwner:
      return to_owner(gateway, exchange, parameters.at(0), ErrorCode::kNotFound);
    case kOwnerOrCluster:
      return remove_at_owner(gateway, exchange, parameters.at(0));
    case kBestForSandbox:
      return start_sandbox(gateway, exchange);
    case kBestForVm:
      return start_vm(gateway, exchange);
    case kBestForVolume:
      return create_volume(gateway, exchange);
    case kVolumeHolder:
      return to_volume(gateway, exchange, parameters.at(0));
    case kBuilder:
      return to_builder(gateway, exchange, parameters);
    case kJoinLists:
      return join_lists(gateway, exchange);
    case kJoinVolumeLists:
      return join_volume_lists(gateway, exchange);
    case kJoinVmLists:
      return join_vm_lists(gateway, exchange);
    case kMergeSandboxPages:
      return merge_sandbox_pages(gateway, exchange);
    case kMergeUsage:
      return merge_usage(gateway, exchange);
  }
}

// How many signed links may wait for find_signer. This is lower than a node's limit, because a gateway's
// search tries every sandbox of the cluster.
constexpr size_t kMaxWaitingLinks = 16;

void route(Gateway& gateway, Exchange& exchange) {
  auto destination = server::stated_destination(exchange);
  if (!destination && exchange.path() == "/health") {
    exchange.notes.route = "GET /health";
    return exchange.reply(204);
  }
  if (!gateway.view.is_filled()) fail(ErrorCode::kUnavailable, "the gateway has yet to hear from etcd");

  if (!destination && server::may_be_signed_link(exchange))
    destination = {server::find_signer(gateway.credentials, exchange, kMaxWaitingLinks,
                                       [&] { return gateway.view.sandbox_ids(); })};
  if (destination) {
    const bool to_envd = destination->port == server::kEnvdPort;
    exchange.notes.route = to_envd ? "envd" : "proxy";
    std::optional<server::QuotaSlot> slot;
    if (!to_envd) slot.emplace(gateway.quotas, destination->sandbox);
    // The SDKs recognize a sandbox that is gone only by the status 502.
    return to_owner(gateway, exchange, destination->sandbox, ErrorCode::kUpstreamFailed);
  }

  const server::RouteMatch match = server::find_route(exchange);
  if (match.route == nullptr || match.route->access != server::Access::kOpen)
    gateway.credentials.check_key(exchange);
  // During a rolling upgrade, the nodes may have a route that this gateway does not know yet.
  match.route != nullptr ? dispatch(gateway, exchange, *match.route, match.parameters)
                         : to_any_node(gateway, exchange);
}

}  // namespace

void handle(Gateway& gateway, Exchange& exchange, const std::optional<Error>& malformed) {
  server::serve_and_report(gateway.metrics, gateway.log, exchange, malformed,
                           [&] { route(gateway, exchange); });
}

}  // namespace aenv::gateway
