#include "server/common/destination.h"
#include "server/common/reporting.h"
#include "base/text.h"
#include "server/gateway/routing.h"

namespace aenv::gateway {
namespace {

// The SDKs know a sandbox that is gone by this status alone.
constexpr int kNoSandboxForTraffic = 502;

void health(Gateway& /*gateway*/, Exchange& exchange, const Parameters& /*parameters*/) {
  exchange.reply(204);
}

void metrics(Gateway& gateway, Exchange& exchange, const Parameters& /*parameters*/) {
  exchange.reply_text(
      200, server::kMetricsType,
      gateway.metrics.text() +
          server::gauge("aenv_cluster_nodes", gateway.view.members()->size(), "Members of the cluster.") +
          server::gauge("aenv_cluster_sandboxes", gateway.view.sandbox_count(), "Sandboxes bound to a node."));
}

void to_sandbox(Gateway& gateway, Exchange& exchange, const Parameters& parameters) {
  to_owner(gateway, exchange, parameters[0], 404);
}

struct Way {
  std::string_view method;  // empty for any
  std::string_view pattern;
  void (*follow)(Gateway&, Exchange&, const Parameters&);
  bool needs_key = true;  // else it is open, or the node checks credentials of its own
};

// The first that fits is taken. What a route means, and whether there is one, is for the nodes to say.
constexpr auto kWays = std::to_array<Way>({
    {"GET", "/ready", health, false},
    {"GET", "/metrics", metrics},
    {"POST", "/v2/sandboxes", start_sandbox},
    {"POST", "/sandboxes", start_sandbox},
    {"POST", "/sandboxes-cold", start_sandbox},
    {"POST", "/aenv/vms", start_sandbox},
    {"GET", "/v2/sandboxes", merge_sandbox_pages},
    {"GET", "/sandboxes", join_sandbox_lists},
    {"GET", "/aenv/vms", join_sandbox_lists},
    {"GET", "/sandboxes/metrics", merge_usage},
    {"DELETE", "/sandboxes/*", remove_at_owner},
    {"DELETE", "/aenv/vms/*", remove_at_owner},
    {"", "/sandboxes/*/**", to_sandbox},
    {"", "/v2/sandboxes/*/**", to_sandbox},
    {"", "/aenv/vms/*/**", to_sandbox},
    {"POST", "/v3/templates", to_builder},
    {"", "/templates/*/files/*", to_builder},
    {"", "/templates/*/builds/**", to_builder},
    {"", "/v2/templates/*/builds/**", to_builder},
    {"PUT", "/uploads/*", to_builder, false},
    {"", "/aenv/builds/**", to_builder},
    {"GET", "/volumes", join_volume_lists},
    {"POST", "/volumes", create_volume},
    {"", "/volumes/*", to_volume},
    {"", "/volumecontent/*/*", to_volume, false},
    {"GET", "/nodes", join_lists},
    {"DELETE", "/nodes/*", to_any_node},
    {"", "/nodes/*/**", to_named_node},
    {"", "/**", to_any_node},
});

// Anyone can send one, and each takes a hash for every sandbox, so they get one core between them.
std::string find_signer(const Gateway& gateway, const Exchange& exchange) {
  constexpr size_t kMaxWaiting = 16;
  static std::mutex mutex;
  static std::atomic<size_t> waiting = 0;
  if (exchange.query("signature")) {
    const ScopeExit leave([] { --waiting; });
    if (++waiting > kMaxWaiting) http::refuse(429, "too many signed links are being checked");
    const std::lock_guard lock(mutex);
    for (const std::string& id : gateway.view.sandbox_ids()) {
      if (server::is_signed_for(gateway.credentials, exchange, id)) return id;
    }
  }
  http::refuse(401, "the signature is missing, or is that of no sandbox");
}

void route(Gateway& gateway, Exchange& exchange) {
  auto destination = server::stated_destination(exchange);
  if (!destination && exchange.path() == "/health") {
    exchange.notes.route = "GET /health";
    return health(gateway, exchange, {});
  }
  if (!gateway.view.is_filled()) http::refuse(503, "the gateway has yet to hear from etcd");

  if (!destination && server::may_be_signed_link(exchange)) destination = {find_signer(gateway, exchange)};
  if (destination) {
    const bool to_envd = destination->port == server::kEnvdPort;
    exchange.notes.route = to_envd ? "envd" : "proxy";
    std::optional<server::QuotaSlot> share;
    if (!to_envd) share.emplace(gateway.quotas, destination->sandbox);
    return to_owner(gateway, exchange, destination->sandbox, kNoSandboxForTraffic);
  }

  const std::vector<std::string_view> pieces = split(exchange.path(), '/');
  for (const Way& way : kWays) {
    if (!way.method.empty() && way.method != exchange.head().method) continue;
    if (const auto parameters = http::match(way.pattern, pieces)) {
      exchange.notes.route = trim(fmt::format("{} {}", way.method, way.pattern));
      if (way.needs_key) gateway.credentials.check_key(exchange);
      return way.follow(gateway, exchange, *parameters);
    }
  }
}

}  // namespace

void handle(Gateway& gateway, Exchange& exchange, const std::optional<http::HttpError>& malformed) {
  server::serve_and_report(gateway.metrics, gateway.log, exchange, malformed, [&] { route(gateway, exchange); });
}

}  // namespace aenv::gateway
