#pragma once

#include <functional>
#include <map>
#include <set>
#include <thread>

#include "cluster/collector.h"
#include "cluster/this_node.h"

namespace aenv::cluster {

// Makes etcd agree with the state directory, which local commands and VMs' deadlines change without telling
// the server. It also applies the moves and removals that happened while this node was away. It works on
// threads of its own.
class Reconciler {
 public:
  // The reconciler also collects garbage every `gc_interval`, unless that is zero.
  Reconciler(const ThisNode& node, Milliseconds gc_interval);

 private:
  // Calls `pass` twice a second. The argument of `pass` is true every few seconds, to ask for a thorough pass
  // instead of a quick one.
  void repeat(const std::stop_token& stop, std::string_view doing, const std::function<void(bool)>& pass);

  void reconcile_vms(bool thorough);
  // Returns etcd's view of each VM of this node. A quick pass does not ask etcd, and uses the VMs that this
  // process has seen bound here instead.
  std::map<vm::VmId, EtcdView> list_views(bool thorough);
  bool may_need_repair(const vm::VmId& id, EtcdView view, bool thorough);
  void repair(const vm::VmId& id);
  void store_queued(bool thorough);
  void reconcile_volumes(bool in_doubt);
  void collect_garbage(Collector& collector, Milliseconds interval);

  const ThisNode node_;
  Cluster& cluster_;
  std::set<std::string> volumes_;
  std::set<vm::VmId> failing_;  // VMs whose repair has failed; only thorough passes try them again

  std::mutex queue_mutex_;  // guards `to_store_`, which the repairing and the storing thread both change
  std::map<vm::VmId, bool> to_store_;  // the value says whether storing the VM has failed before

  std::jthread vm_thread_;
  std::jthread resume_thread_;
  std::jthread store_thread_;
  std::jthread name_thread_;
  std::jthread gc_thread_;
};

}  // namespace aenv::cluster
