#include "server/common/node.h"

#include "service/engines/engines.h"

namespace aenv::server {

Node::Node(store::Store state, store::Settings chosen, service::Capacity::Limits limits, http::Log& events,
           std::optional<cluster::ClusterOptions> cluster_options)
    : store(std::move(state)),
      settings(std::move(chosen)),
      log(events),
      capacity(store, limits, disk_reserve),
      cluster(cluster_options
                  ? std::make_unique<cluster::Cluster>(store, std::move(*cluster_options), metrics, log)
                  : nullptr),
      service({.store = store,
               .settings = [this]() -> const store::Settings& { return settings; },
               .audience = service::Audience::kClients,
               .admission = capacity,
               .catalog = cluster && cluster->catalog ? *cluster->catalog : *store_catalog,
               .ownership = cluster ? static_cast<service::Ownership&>(cluster->ownership) : local_ownership,
               .metrics = metrics,
               .engines = service::kAllEngines}),
      credentials(cluster ? Credentials::of_cluster(store, cluster->secret) : Credentials(store)) {}

std::string Node::domain_for(const Exchange& exchange) const {
  return exchange.stream().is_mutual() ? exchange.header(cluster::kDomainHeader).value_or(domain) : domain;
}

}  // namespace aenv::server
