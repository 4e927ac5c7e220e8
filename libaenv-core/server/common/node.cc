#include "server/common/node.h"

#include "cluster/cluster.h"
#include "cluster/shared_catalog.h"

namespace aenv::server {

Node::Node(const store::Store& state, store::Settings chosen, Capacity::Limits limits, Log& events,
           std::shared_ptr<Cluster> cluster)
    : store(state),
      settings(std::move(chosen)),
      cluster(std::move(cluster)),
      catalog(cluster && cluster->repository
                  ? std::make_unique<SharedCatalog>(state, cluster->etcd, *cluster->repository, events)
                  : catalog_of(state)),
      credentials(cluster ? Credentials::of_cluster(state, cluster->secret) : Credentials(state)),
      capacity(state, limits),
      log(events) {}

std::string Node::domain_for(const Exchange& exchange) const {
  return exchange.stream().is_mutual() ? exchange.header(cluster::kDomainHeader).value_or(domain) : domain;
}

}  // namespace aenv::server
