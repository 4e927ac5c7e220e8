#pragma once

#include <thread>

#include "cluster/node_lease.h"
#include "cluster/this_node.h"

namespace aenv::cluster {

// Renews the node's lease and publishes its NodeInfo and Load, on a thread of its own. The node leaves the
// cluster when this object ends.
class Heartbeat {
 public:
  // Members reach the node at `url`.
  Heartbeat(ThisNode node, http::Url url, std::chrono::seconds lease);

 private:
  void run(const std::stop_token& stop);
  void beat();
  void refresh_layers();

  const ThisNode node_;
  NodeLease lease_;
  NodeInfo info_;
  std::optional<std::filesystem::file_time_type> layers_changed_;
  std::jthread thread_;
};

}  // namespace aenv::cluster
