#pragma once

#include "cluster/garbage.h"

namespace aenv::cluster {

// A node's part in collecting the garbage of the repository and of etcd. Every step is safe on several nodes
// at once, and at any point of a crash. One thread at a time may call.
class Collector {
 public:
  Collector(const store::Store& store, Etcd& etcd, NodeName self)
      : store_(store), etcd_(etcd), self_(std::move(self)) {}

  // True for the first node that asks about this task in each period, so that the others need not repeat its
  // work.
  bool is_first_in(const std::string& task, Milliseconds period);

  // Every node must call these two regularly. The first tags the blobs that this node's remote layers read
  // from, so that neither a prune nor a registry's own collection takes them, whatever becomes of the
  // template or the pause that they came from. The second keeps the cluster's unnamed records that this
  // node's store still has.
  void tag_blobs_in_use(const ClusterRepository& repository);
  void spare_records_in_use();

  // Removes the images and snapshots that for two weeks have had no name and been in no node's store.
  void expire_unnamed_records();
  // Call this before a prune, which keeps only what is tagged. Another cluster of the same repository may
  // have removed a record's tag, or a simultaneous push may have left it on another manifest than the index
  // has.
  void restore_record_tags(const ClusterRepository& repository);
  // Compacts etcd's history if that fills half its quota, which happens only if etcd does not compact by
  // itself.
  void compact_if_filling();

 private:
  const store::Store store_;
  Etcd& etcd_;
  const NodeName self_;
  std::map<std::string, std::map<Digest, uint64_t>> tagged_;  // the blobs under each tag, with their sizes
};

}  // namespace aenv::cluster
