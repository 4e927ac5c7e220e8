#pragma once

#include <memory>

#include "cluster/this_node.h"
#include "http/log.h"
#include "server/common/credentials.h"
#include "server/common/holds.h"
#include "server/common/quota.h"
#include "service/capacity.h"
#include "service/local_ownership.h"
#include "service/local_service.h"

namespace aenv::server {

// What all requests to one server share. Whatever must outlast the process is in the state directory instead.
struct Node {
  Node(store::Store state, store::Settings chosen, service::Capacity::Limits limits, http::Log& events,
       std::optional<cluster::ClusterOptions> cluster_options);

  // The domain under which this client reaches its sandboxes' ports.
  [[nodiscard]] std::string domain_for(const Exchange& exchange) const;
  [[nodiscard]] service::Catalog& catalog() const { return service.catalog(); }
  // Call this only if the node is in a cluster.
  [[nodiscard]] cluster::ThisNode as_member() { return {*cluster, service, capacity}; }

  const store::Store store;
  const store::Settings settings;
  const DiskReserve disk_reserve = DiskReserve::from(settings);
  http::Log& log;
  service::Metrics metrics;
  service::Capacity capacity;
  const std::unique_ptr<cluster::Cluster> cluster;  // null unless the node is in a cluster
  // The service uses this catalog and this ownership unless the cluster supplies its own.
  const std::unique_ptr<service::Catalog> store_catalog = service::catalog_of(store);
  service::LocalOwnership local_ownership{store};
  service::LocalService service;
  const Credentials credentials;
  Holds holds{log};

  // These two are set before serving.
  std::string domain;
  Quotas quotas;
};

}  // namespace aenv::server
