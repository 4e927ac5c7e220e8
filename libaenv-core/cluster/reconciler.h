#pragma once

#include <functional>
#include <map>
#include <set>
#include <thread>

#include "cluster/collector.h"
#include "cluster/this_node.h"

namespace aenv::cluster {

// Makes etcd agree with the state directory, which commands and deadlines change without telling the server,
// and carries out what was decided while the node was away. It works on threads of its own.
class Reconciler {
 public:
  // The reconciler also collects garbage every `gc_interval`, unless that is zero.
  Reconciler(const ThisNode& node, Milliseconds gc_interval);

 private:
  // Calls `pass` twice a second. Its argument says whether the pass is to be thorough, as it is every few
  // seconds.
  void repeat(const std::stop_token& stop, std::string_view doing, const std::function<void(bool)>& pass);

  void reconcile_vms(bool thorough);
  // What etcd has for this node. A quick pass does not ask, and goes by what this process has seen.
  std::map<vm::VmId, EtcdView> list_views(bool thorough);
  bool may_need_repair(const vm::VmId& id, EtcdView view, bool thorough);
  void repair(const vm::VmId& id);
  void store_queued(bool thorough);
  void reconcile_volumes(bool in_doubt);
  void collect_garbage(Collector& collector, Milliseconds interval);

  const ThisNode node_;
  Cluster& cluster_;
  std::set<std::string> volumes_;
  std::set<vm::VmId> failing_;  // their repairs have failed, so only thorough passes try again

  std::mutex queue_mutex_;  // guards the queue between the thread that repairs and the one that stores
  std::map<vm::VmId, bool> to_store_;  // with whether storing the VM has failed before

  std::jthread vm_thread_;
  std::jthread resume_thread_;
  std::jthread store_thread_;
  std::jthread name_thread_;
  std::jthread gc_thread_;
};

}  // namespace aenv::cluster
