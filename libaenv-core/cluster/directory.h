#pragma once

#include "cluster/node_clients.h"

namespace aenv::cluster {

// The other nodes, as a node knows them. It asks etcd only when it has a use for them, since every node
// watching every other would grow with the square of their number. Thread-safe.
class MemberDirectory {
 public:
  MemberDirectory(Etcd& etcd, const Secret& secret, NodeName self)
      : etcd_(etcd), self_(std::move(self)), clients_(secret) {}

  [[nodiscard]] const NodeName& self() const { return self_; }
  // All members, this node too, as they were at most `age` ago. While etcd is away, or another thread is
  // asking it, this returns the members as they were last known.
  std::shared_ptr<const Members> members(Clock::duration age = std::chrono::seconds(2));
  std::shared_ptr<http::Client> client_for(const Member& member) { return clients_.client_for(member); }
  NodeClients& clients() { return clients_; }

 private:
  Etcd& etcd_;
  const NodeName self_;
  NodeClients clients_;
  // Guards the two members below, so that of several threads only one asks etcd. It is not held during that
  // call.
  std::mutex mutex_;
  std::shared_ptr<const Members> members_;
  Clock::time_point asked_at_;
};

}  // namespace aenv::cluster
