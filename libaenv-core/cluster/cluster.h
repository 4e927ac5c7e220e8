#pragma once

// cluster/ makes several nodes one service. etcd records which nodes exist, which node has each VM, and the
// names of images and snapshots. A repository that all nodes share holds the layers. ownership_state.h is the
// place to start.

#include <atomic>

#include "cluster/directory.h"
#include "cluster/etcd_ownership.h"
#include "cluster/garbage.h"
#include "cluster/placement.h"
#include "cluster/secret.h"
#include "cluster/shared_catalog.h"
#include "http/log.h"
#include "service/metrics.h"

namespace aenv::cluster {

class Peers;

struct ClusterOptions {
  EtcdOptions etcd;
  std::optional<ClusterRepository> repository;  // without a repository, no VM or record leaves its node
};

// The parts of a server that exist only when it is in a cluster.
struct Cluster {
  // A node that has been a member before can start while etcd is unreachable.
  Cluster(store::Store state, ClusterOptions options, service::Metrics& server_metrics,
          http::Log& server_log);

  [[nodiscard]] const NodeName& name() const { return directory.self(); }
  // Throws kUsage if this node has no repository.
  [[nodiscard]] const ClusterRepository& require_repository() const;
  [[nodiscard]] Garbage garbage() { return {etcd, require_repository()}; }

  const store::Store store;
  service::Metrics& metrics;
  http::Log& log;
  const FileLock member_lock;  // keeps two servers with the same state directory from both joining
  Etcd etcd;
  const Secret secret;
  Bindings bindings{etcd};
  MemberDirectory directory;
  Placement placement{PlacementPolicy::kCache};
  EtcdOwnership ownership{*this};
  const std::optional<ClusterRepository> repository;
  // `catalog` and `peers` exist only if the cluster has a repository. The server sets `peers` before it
  // begins to serve.
  std::optional<SharedCatalog> catalog;
  std::shared_ptr<Peers> peers;

  std::atomic<bool> joined = false;
  std::atomic<bool> draining = false;
  std::atomic<bool> stopping = false;  // the server is about to exit, so its drain cannot be called off
  // Set when this node may have missed a change. The reconciler's next pass then checks every VM and volume
  // against etcd.
  std::atomic<bool> in_doubt = true;
};

}  // namespace aenv::cluster
