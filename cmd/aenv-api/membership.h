#pragma once

#include <future>

#include "cli/server/etcd_options.h"
#include "cli/server/serving.h"
#include "cluster/drain.h"
#include "cluster/heartbeat.h"
#include "cluster/reconciler.h"
#include "server/common/node.h"

// Joining a cluster, as the options say.
namespace aenv::server {

std::vector<cli::Option> membership_options();

// Empty without --etcd.
std::optional<cluster::ClusterOptions> parse_cluster_options(const cli::Args& args, Progress& log);

// The node is a member from now until `leave`.
class Membership {
 public:
  Membership(const cli::Args& args, server::Node& node, const net::Endpoint& public_endpoint);

  // The port on which gateways and other nodes reach this node.
  http::Port take_port() { return std::move(port_); }
  void leave(Deadline deadline);
  // Waits for the drain of a `leave` on another thread. False if the drain has left a sandbox running.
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
