#pragma once

#include <thread>

#include "cluster/cluster.h"
#include "server/common/node.h"
#include "cluster/background.h"
#include "cluster/collector.h"

namespace aenv::server {

// Makes etcd agree with the state directory, which commands and deadlines change without telling the server,
// and carries out what was decided while the node was away. It works on threads of its own.
class Reconciler {
 public:
  // It collects garbage at that interval, unless that is zero.
  Reconciler(Node& node, Milliseconds gc_interval);

 private:
  // Calls `pass` twice a second, and has it look at everything now and then.
  void repeat(const std::stop_token& stop, std::string_view doing, const std::function<void(bool)>& pass);
  void reconcile_sandboxes(bool thorough);
  // Only a thorough pass knows whether etcd has it as stored.
  [[nodiscard]] bool needs_a_look(const vm::VmId& id, bool is_bound,
                                  std::optional<bool> is_stored) const;
  void reconcile(const vm::VmId& id);
  void reconcile_missing(const Turn& turn);
  void store_queued(bool thorough);
  void reconcile_volumes(bool in_doubt);
  void collect_garbage(cluster::Collector& collector, Milliseconds interval);

  Node& node_;
  Cluster& cluster_;
  std::set<std::string> volumes_;
  std::set<vm::VmId> failing_;  // left to the thorough passes
  std::mutex mutex_;
  std::map<vm::VmId, bool> to_store_;  // and whether that has failed
  std::jthread sandbox_thread_;
  std::jthread resume_thread_;
  std::jthread store_thread_;
  std::jthread name_thread_;
  std::jthread gc_thread_;
};

}  // namespace aenv::server
