#pragma once

#include "cluster/member.h"

namespace aenv::cluster {

// A token bucket of 128 KiB that refills at 100 bytes a second. etcd keeps every value until its history is
// compacted, and refuses all writes once that fills its quota, which a few busy nodes could otherwise do.
class WriteBudget {
 public:
  // False if the bucket has too few tokens, so that the write must wait.
  bool spend(size_t bytes, Clock::time_point now);

 private:
  Clock::time_point full_at_;  // when the bucket will be full again
};

// A node's lease, and the two keys that last as long. One thread at a time may call.
class NodeLease {
 public:
  NodeLease(Etcd& etcd, NodeName name, std::chrono::seconds ttl)
      : etcd_(etcd), name_(std::move(name)), ttl_(ttl) {}

  // False if the node has not joined, or its lease has run out. Only three calls in each term of the lease go
  // to etcd.
  bool renew();
  // Makes the next `renew` ask etcd.
  void doubt() { renewal_ = Deadline::after({}); }
  // Joins the cluster, in place of any earlier process of this node. If that process may still be running,
  // this is kRetry until its lease has run out.
  void join(const NodeInfo& info, const Load& load);
  // These write only what has changed. A change of the NodeInfo may be left to a later call, if the
  // WriteBudget is used up.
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
