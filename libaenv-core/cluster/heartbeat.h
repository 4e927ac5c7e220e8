#pragma once

#include <thread>

#include "server/common/node.h"
#include "cluster/node_lease.h"

namespace aenv::server {

// Keeps the node a member, and what it publishes current, on a thread of its own. It leaves the cluster when
// it ends.
class Heartbeat {
 public:
  // Members reach the node at `url`.
  Heartbeat(Node& node, http::Url url, std::chrono::seconds lease);

 private:
  void run(const std::stop_token& stop);
  void beat();
  void refresh_layers();

  Node& node_;
  cluster::NodeLease presence_;
  cluster::NodeInfo about_;
  std::optional<std::filesystem::file_time_type> layers_changed_;
  std::jthread thread_;
};

}  // namespace aenv::server
