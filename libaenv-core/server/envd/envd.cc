#include "server/envd/envd.h"

#include "base/json.h"

namespace aenv::server {
namespace {

void health(const Envd& envd) { envd.exchange.reply(204); }

void variables(const Envd& envd) { envd.exchange.reply(200, entries_as_object(envd.environment())); }

const std::map<std::string, void (*)(const Envd&)> kPlainRoutes{{"GET /health", health},
                                                                {"GET /envs", variables},
                                                                {"GET /metrics", report_usage},
                                                                {"GET /files", download_file},
                                                                {"POST /files", upload_files}};

const std::map<std::string, RpcMethod>& rpc_methods() {
  static const auto methods = [] {
    std::map<std::string, RpcMethod> all;
    for (const auto& service : {process_service(), filesystem_service()}) {
      for (const RpcMethod& method : service) all[fmt::format("POST {}", method.path)] = method;
    }
    return all;
  }();
  return methods;
}

}  // namespace

Json entries_as_object(const std::vector<std::string>& entries) {
  Json object = Json::object();
  for (const std::string& entry : entries) {
    if (const size_t equals = entry.find('='); equals != std::string::npos)
      object[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return object;
}

agent::Frame await_event(Rpc& rpc, GuestChannel& channel, const Json& keepalive) {
  while (!rpc.deadline().passed()) {
    if (const auto frame = channel.next(std::min(rpc.deadline(), rpc.keepalive_due()))) return *frame;
    rpc.send(keepalive);
  }
  fail(ErrorCode::kUpstreamTimeout, "the call's timeout has run out");
}

std::string envd_route(const Exchange& exchange) {
  std::string route = fmt::format("{} {}", exchange.head().method, exchange.path());
  if (!kPlainRoutes.contains(route) && !rpc_methods().contains(route))
    fail(ErrorCode::kNotFound, "envd has no such route here");
  return route;
}

void serve_envd(const Envd& envd) {
  const std::string route = envd_route(envd.exchange);
  if (kPlainRoutes.contains(route)) return kPlainRoutes.at(route)(envd);
  const RpcMethod& method = rpc_methods().at(route);
  Rpc rpc(envd.exchange, method.streams);
  rpc.serve([&] { method.handler(envd, rpc); });
}

}  // namespace aenv::server
