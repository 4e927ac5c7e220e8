#pragma once

#include "service/turns.h"
#include "base/lock.h"
#include "cluster/bindings.h"
#include "cluster/directory.h"
#include "cluster/garbage.h"
#include "cluster/placement.h"

namespace aenv::cluster {
class Peers;
}

namespace aenv::server {

// What a node has for being part of a cluster.
struct Cluster {
  // A node that has been a member before can begin while etcd is away.
  Cluster(const store::Store& store, const cluster::EtcdOptions& options,
        std::optional<cluster::ClusterRepository> repository, Progress& log);

  [[nodiscard]] const cluster::NodeName& name() const { return directory.self(); }
  // Without one, nothing leaves its node: a 400 that says so.
  [[nodiscard]] const cluster::ClusterRepository& require_repository() const;
  [[nodiscard]] cluster::Garbage garbage() { return {etcd, require_repository()}; }

  const FileLock sole_member;  // of this state directory
  cluster::Etcd etcd;
  const cluster::Secret secret;
  cluster::Bindings bindings{etcd};
  cluster::MemberDirectory directory;
  cluster::Placement placement{cluster::PlacementPolicy::kCache};
  const std::optional<cluster::ClusterRepository> repository;
  std::shared_ptr<cluster::Peers> peers;  // with a depot, from before serving
  Turns turns;

  // The sandboxes that this process has seen both bound to the node and in its store.
  struct Bound {
    std::mutex mutex;
    std::set<vm::VmId> ids;
  } bound;
  void note_bound(const vm::VmId& id, bool is_bound);
  bool was_bound(const vm::VmId& id);

  std::atomic<bool> joined = false;
  std::atomic<bool> draining = false;
  std::atomic<bool> stopping = false;  // so the drain cannot be called off
  // Something may have been missed, so the next reconciliation is to look at everything.
  std::atomic<bool> in_doubt = true;
};

}  // namespace aenv::server
