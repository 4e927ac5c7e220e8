#pragma once

#include "cluster/garbage.h"

namespace aenv::cluster {

// A node's part in collecting the garbage of the repository and of etcd. Several nodes may run any step at
// once, and a crash at any point of a step does no harm. Not thread-safe.
class Collector {
 public:
  Collector(const store::Store& store, Etcd& etcd, NodeName self)
      : store_(store), etcd_(etcd), self_(std::move(self)) {}

  // Returns true for the first node that asks about this task in each period, so that the other nodes need
  // not repeat the task.
  bool is_first_in(const std::string& task, Milliseconds period);

  // Every node must call these two regularly. tag_blobs_in_use tags the blobs that this node's remote layers
  // read from. Neither a prune nor a registry's own garbage collection then deletes those blobs, even if the
  // template or paused VM that they came from is removed. spare_records_in_use keeps the cluster's unnamed
  // records from expiring while this node's store still has them.
  void tag_blobs_in_use(const ClusterRepository& repository);
  void spare_records_in_use();

  // Removes the images and snapshots that for two weeks have had no name and been in no node's store.
  void expire_unnamed_records();
  // Points each indexed record's tag at the manifest that the index names. Call this before a prune, which
  // keeps only what is tagged. Another cluster that shares the repository may have removed a record's tag, or
  // a simultaneous push may have pointed the tag at a different manifest.
  void restore_record_tags(const ClusterRepository& repository);
  // Compacts etcd's history if etcd has used over half of its storage quota, which happens only if etcd does
  // not compact by itself.
  void compact_if_filling();

 private:
  const store::Store store_;
  Etcd& etcd_;
  const NodeName self_;
  std::map<std::string, std::map<Digest, uint64_t>> tagged_;  // the blobs under each tag, with their sizes
};

}  // namespace aenv::cluster
