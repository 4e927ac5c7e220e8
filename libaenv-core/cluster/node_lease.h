#pragma once

#include "cluster/member.h"

namespace aenv::cluster {

// Limits a node's writes to etcd, as a token bucket of 128 KiB that refills at 100 bytes a second. etcd keeps
// every old value until its history is compacted, and refuses all writes once the history fills its quota.
// Without this limit, a few busy nodes could fill the quota.
class WriteBudget {
 public:
  // Returns false if the bucket has too few tokens, in which case the write must wait.
  bool spend(size_t bytes, Clock::time_point now);

 private:
  Clock::time_point full_at_;  // when the bucket will be full again
};

// A node's etcd lease, and the two keys that expire with it, which hold the NodeInfo and the Load. Not
// thread-safe.
class NodeLease {
 public:
  NodeLease(Etcd& etcd, NodeName name, std::chrono::seconds ttl)
      : etcd_(etcd), name_(std::move(name)), ttl_(ttl) {}

  // Returns false if the node has not joined, or its lease has run out. This asks etcd only once in each
  // third of the lease's time to live, so it may be called often.
  bool renew();
  // Makes the next `renew` ask etcd.
  void doubt() { renewal_ = Deadline::after({}); }
  // Joins the cluster, in place of any earlier process of this node. If the earlier process may still be
  // running, this throws kRetry until that process's lease has run out.
  void join(const NodeInfo& info, const Load& load);
  // Each `publish` writes to etcd only if the value has changed. A change of the NodeInfo is left to a later
  // call if the WriteBudget is used up.
  void publish(const NodeInfo& info);
  void publish(const Load& load);
  void leave();

 private:
  void update(const std::string& key, std::string value, std::string& last);

  Etcd& etcd_;
  const NodeName name_;
  const std::chrono::seconds ttl_;
  std::optional<LeaseId> lease_;
  Deadline renewal_ = Deadline::after({});
  std::string info_;
  WriteBudget info_budget_;
  std::string load_;
};

}  // namespace aenv::cluster
