#pragma once

#include <future>

#include "cli/server/etcd_options.h"
#include "cli/server/serving.h"
#include "cluster/drain.h"
#include "cluster/heartbeat.h"
#include "cluster/reconciler.h"
#include "server/common/node.h"

// The options of aenv-api for joining a cluster, and the node's membership of that cluster.
namespace aenv::server {

std::vector<cli::Option> membership_options();

// Returns nullopt if no etcd is configured.
std::optional<cluster::ClusterOptions> parse_cluster_options(const cli::Args& args, Progress& log);

// Makes the node a member of the cluster, from construction until `leave` is called.
class Membership {
 public:
  Membership(const cli::Args& args, server::Node& node, const net::Endpoint& public_endpoint);

  // The port on which gateways and other nodes reach this node.
  http::Port take_port() { return std::move(port_); }
  void leave(Deadline deadline);
  // With --drain-on-stop, waits until `leave`, on another thread, has moved or paused the node's sandboxes.
  // Returns false if that failed or left a sandbox running.
  bool await_drain();

 private:
  server::Node& node_;
  const bool drains_;
  http::Port port_;
  std::promise<cluster::PausedForStop> paused_;
  const std::shared_future<cluster::PausedForStop> outcome_ = paused_.get_future();
  std::optional<cluster::Heartbeat> heartbeat_;
  cluster::Reconciler reconciler_;
};

}  // namespace aenv::server
