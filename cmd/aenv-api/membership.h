#pragma once

#include <future>

#include "cluster/heartbeat.h"
#include "cluster/moves.h"
#include "cluster/reconciler.h"
#include "cli/etcd_options.h"
#include "cli/serving.h"

// Joining a cluster, as the options say.
namespace aenv::server {

std::vector<cli::Option> membership_options();

// Empty without --etcd.
std::shared_ptr<server::Cluster> make_cluster(const cli::Args& args, Progress& log);

// The node is a member from now until `leave`.
class Membership {
 public:
  Membership(const cli::Args& args, server::Node& node, const net::Endpoint& front);

  // For gateways and peers.
  http::Port take_port() { return std::move(port_); }
  void leave(Deadline deadline);
  // Once `leave` has been called on another thread. False if a drain has left a sandbox running.
  bool await_drain();

 private:
  server::Node& node_;
  const bool drains_;
  http::Port port_;
  std::promise<server::Parked> parked_;
  const std::shared_future<server::Parked> outcome_ = parked_.get_future();
  std::optional<server::Heartbeat> heartbeat_;
  server::Reconciler reconciler_;
};

}  // namespace aenv::server
