#pragma once

#include "http/log.h"
#include "server/common/credentials.h"
#include "server/common/quota.h"
#include "server/gateway/view.h"
#include "service/metrics.h"

namespace aenv::gateway {

// What all requests to one gateway share. A gateway has no state that must outlast its process.
struct Gateway {
  Gateway(const store::Store& store, const cluster::EtcdOptions& options, cluster::PlacementPolicy policy,
          http::Log& events)
      : log(events),
        etcd(options),
        secret(cluster::Secret::find(store, etcd, log)),
        credentials(server::Credentials::of_cluster(store, secret)),
        placement(policy) {}

  http::Log& log;
  cluster::Etcd etcd;
  const cluster::Secret secret;
  const server::Credentials credentials;
  cluster::Placement placement;
  cluster::Bindings bindings{etcd};
  cluster::NodeClients clients{secret};
  ClusterView view{etcd, clients, log};
  service::Metrics metrics;

  // These two are set before serving.
  std::string domain;
  server::Quotas quotas;
};

// Answers and logs a request. If the request could not be parsed, `malformed` is the error to reply with.
// This function never throws.
void handle(Gateway& gateway, http::Exchange& exchange, const std::optional<Error>& malformed);

}  // namespace aenv::gateway
