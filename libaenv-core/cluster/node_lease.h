#pragma once

#include "cluster/member.h"

namespace aenv::cluster {

// A token bucket of 128 KiB that refills at 100 bytes a second. etcd keeps every value until its history is
// compacted, and refuses all writes once that fills its quota, which a few busy nodes could otherwise do.
class WriteBudget {
 public:
  // False if that many bytes must wait.
  bool spend(size_t bytes, Clock::time_point now);

 private:
  Clock::time_point paid_off_;  // when the bucket will be full again
};

// A node's lease, and the two keys that last as long. One thread at a time may call.
class NodeLease {
 public:
  NodeLease(Etcd& etcd, NodeName name, std::chrono::seconds ttl)
      : etcd_(etcd), name_(std::move(name)), ttl_(ttl) {}

  // False if the node has not joined, or its lease has run out. It asks etcd three times in a lease's life.
  bool renew();
  // Makes the next `renew` ask.
  void doubt() { renewal_ = Deadline::after({}); }
  // Takes the place of an earlier process of this node. If one runs on another host, it has to wait.
  void join(const NodeInfo& info, const Load& load);
  // These write only what has changed. The first may leave a change to a later call.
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
