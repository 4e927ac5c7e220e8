#include "server/node/router.h"

#include "server/common/reporting.h"
#include "server/envd/traffic.h"
#include "base/json.h"
#include "base/text.h"
#include "cluster/node_clients.h"

namespace aenv::server {
namespace {

// Where two patterns fit, the earlier wins.
const Routes& all_routes() {
  static const Routes all = [] {
    Routes routes;
    for (const Routes& part :
         {node_routes(), member_routes(), peer_routes(), usage_routes(), start_routes(), sandbox_routes(),
          template_routes(), build_routes(), volume_routes(), volume_file_routes(), command_routes()}) {
      routes.insert(routes.end(), part.begin(), part.end());
    }
    return routes;
  }();
  return all;
}

// A gateway has checked the key, and says what it found.
void check_access(const Node& node, const Exchange& exchange, Access access) {
  const std::string caller =
      exchange.stream().is_mutual() ? exchange.header(cluster::kCallerHeader).value_or("") : "";
  if (access == Access::kOpen || caller == "member") return;
  if (caller != "key") node.credentials.check_key(exchange);
  if (access == Access::kMember) refuse(403, "this route is for the members of a cluster");
}

void control(Node& node, Exchange& exchange) {
  const std::vector<std::string_view> pieces = split(exchange.path(), '/');
  std::vector<std::string> other_methods;
  for (const Route& route : all_routes()) {
    const auto parameters = http::match(route.pattern, pieces);
    if (!parameters) continue;
    if (route.method != exchange.head().method) {
      other_methods.emplace_back(route.method);
      continue;
    }
    exchange.notes.route = fmt::format("{} {}", route.method, route.pattern);
    check_access(node, exchange, route.access);
    return route.handler(node, exchange, *parameters);
  }
  check_access(node, exchange, Access::kKey);
  if (other_methods.empty()) refuse(404, "this server has no such route; aenv-api(1) lists what it serves");
  exchange.add_header("Allow", join(other_methods, ", "));
  refuse(405, "this route takes {}", join(other_methods, ", "));
}

}  // namespace

void handle(Node& node, Exchange& exchange, const std::optional<HttpError>& malformed) {
  serve_and_report(node.metrics, node.log, exchange, malformed, [&] {
    if (!serve_traffic(node, exchange)) control(node, exchange);
  });
}

}  // namespace aenv::server
