#pragma once

#include "cluster/cluster.h"
#include "service/capacity.h"
#include "service/local_service.h"

namespace aenv::cluster {

// The parts of a server that the cluster's own work on it needs: the heartbeat, the reconciler and drains.
struct ThisNode {
  Cluster& cluster;
  service::LocalService& service;
  service::Capacity& capacity;
};

}  // namespace aenv::cluster
