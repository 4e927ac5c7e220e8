#pragma once

#include <atomic>

#include "api/capacity.h"
#include "api/catalog.h"
#include "api/credentials.h"
#include "api/metrics.h"
#include "api/share.h"
#include "api/wire.h"
#include "base/disk_reserve.h"
#include "store/settings.h"

namespace aenv::api {

struct Fleet;

// What all requests share. Whatever must outlast the server is in the state directory instead.
struct Node {
  Node(const store::Store& state, store::Settings chosen, Capacity::Limits limits, Log& events,
       std::shared_ptr<Fleet> cluster = nullptr);

  // Under which the client reaches its sandboxes' ports.
  [[nodiscard]] std::string domain_for(const Exchange& exchange) const;

  const store::Store store;
  const store::Settings settings;
  const DiskReserve disk_reserve = DiskReserve::from(settings);
  const std::shared_ptr<Fleet> fleet;  // only in a cluster
  const std::unique_ptr<Catalog> catalog;
  const Credentials credentials;
  Capacity capacity;
  Metrics metrics;
  Log& log;
  // These two are set before serving.
  std::string domain;
  Shares shares;
  std::atomic<size_t> builds_running = 0;
};

}  // namespace aenv::api
