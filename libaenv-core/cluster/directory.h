#pragma once

#include "cluster/node_clients.h"

namespace aenv::cluster {

// A node's list of the cluster's members. The list is read from etcd only on demand, because if every node
// watched every other, the traffic would grow with the square of the number of nodes. Thread-safe.
class MemberDirectory {
 public:
  MemberDirectory(Etcd& etcd, const Secret& secret, NodeName self)
      : etcd_(etcd), self_(std::move(self)), clients_(secret) {}

  [[nodiscard]] const NodeName& self() const { return self_; }
  // Returns all members, including this node, as they were at most `age` ago. While etcd is unreachable, or
  // another thread is reading the list from etcd, this returns the members as they were last known.
  std::shared_ptr<const Members> members(Clock::duration age = std::chrono::seconds(2));
  std::shared_ptr<http::Client> client_for(const Member& member) { return clients_.client_for(member); }
  NodeClients& clients() { return clients_; }

 private:
  Etcd& etcd_;
  const NodeName self_;
  NodeClients clients_;
  // Guards the two fields below, so that only one of several threads asks etcd. The mutex is not held during
  // the call to etcd.
  std::mutex mutex_;
  std::shared_ptr<const Members> members_;
  Clock::time_point asked_at_;
};

}  // namespace aenv::cluster
