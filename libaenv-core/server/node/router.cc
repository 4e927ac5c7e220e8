#include "server/node/router.h"

#include "base/text.h"
#include "cluster/node_clients.h"
#include "server/common/reporting.h"
#include "server/envd/traffic.h"

namespace aenv::server {
namespace {

// If two patterns match a path, the earlier route wins.
const Routes& all_routes() {
  static const Routes all = [] {
    Routes routes;
    for (const Routes& part :
         {node_routes(), member_routes(), peer_routes(), usage_routes(), start_routes(), sandbox_routes(),
          template_routes(), build_routes(), volume_routes(), volume_file_routes(), native::start_routes(),
          native::vm_routes(), native::record_routes(), native::build_routes()}) {
      routes.insert(routes.end(), part.begin(), part.end());
    }
    return routes;
  }();
  return all;
}

// A gateway removes the API key from a request that it forwards. It checks the key itself, and reports the
// result in the caller header.
void check_access(const Node& node, const Exchange& exchange, Access access) {
  const std::string caller =
      exchange.stream().is_mutual() ? exchange.header(cluster::kCallerHeader).value_or("") : "";
  if (access == Access::kOpen || caller == "member") return;
  if (caller != "key") node.credentials.check_key(exchange);
  if (access == Access::kMember) fail(ErrorCode::kDenied, "this route is for the members of a cluster");
}

void serve_route(Node& node, Exchange& exchange) {
  const auto [route, parameters, other_methods] = find_route(exchange);
  check_access(node, exchange, route != nullptr ? route->access : Access::kKey);
  if (route != nullptr) return route->handler(node, exchange, parameters);
  if (other_methods.empty())
    fail(ErrorCode::kNotFound, "this server has no such route; aenv-e2b(7) lists what it serves");
  exchange.add_header("Allow", join(other_methods, ", "));
  fail(ErrorCode::kWrongMethod, "this route takes {}", join(other_methods, ", "));
}

}  // namespace

RouteMatch find_route(Exchange& exchange) {
  const std::vector<std::string_view> pieces = split(exchange.path(), '/');
  RouteMatch match;
  for (const Route& route : all_routes()) {
    auto parameters = http::match(route.pattern, pieces);
    if (!parameters) continue;
    if (route.method == exchange.head().method) {
      exchange.notes.route = fmt::format("{} {}", route.method, route.pattern);
      return {&route, std::move(*parameters)};
    }
    match.other_methods.emplace_back(route.method);
  }
  return match;
}

void handle(Node& node, Exchange& exchange, const std::optional<Error>& malformed) {
  serve_and_report(node.metrics, node.log, exchange, malformed, [&] {
    if (!serve_traffic(node, exchange)) serve_route(node, exchange);
  });
}

}  // namespace aenv::server
