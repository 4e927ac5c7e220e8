#pragma once

#include <atomic>

#include "service/capacity.h"
#include "service/catalog.h"
#include "server/common/credentials.h"
#include "service/metrics.h"
#include "server/common/quota.h"
#include "server/common/http_names.h"
#include "base/disk_reserve.h"
#include "storage/store/settings.h"

namespace aenv::server {

struct Cluster;

// What all requests share. Whatever must outlast the server is in the state directory instead.
struct Node {
  Node(const store::Store& state, store::Settings chosen, Capacity::Limits limits, Log& events,
       std::shared_ptr<Cluster> cluster = nullptr);

  // Under which the client reaches its sandboxes' ports.
  [[nodiscard]] std::string domain_for(const Exchange& exchange) const;

  const store::Store store;
  const store::Settings settings;
  const DiskReserve disk_reserve = DiskReserve::from(settings);
  const std::shared_ptr<Cluster> cluster;  // only in a cluster
  const std::unique_ptr<Catalog> catalog;
  const Credentials credentials;
  Capacity capacity;
  Metrics metrics;
  Log& log;
  // These two are set before serving.
  std::string domain;
  Quotas quotas;
  std::atomic<size_t> builds_running = 0;
};

}  // namespace aenv::server
