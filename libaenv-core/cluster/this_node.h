#pragma once

#include "cluster/cluster.h"
#include "service/capacity.h"
#include "service/local_service.h"

namespace aenv::cluster {

// The parts of a server that the heartbeat, the reconciler and drains work with.
struct ThisNode {
  Cluster& cluster;
  service::LocalService& service;
  service::Capacity& capacity;
};

}  // namespace aenv::cluster
