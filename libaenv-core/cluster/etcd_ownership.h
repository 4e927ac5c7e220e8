#pragma once

#include <mutex>
#include <set>

#include "cluster/bindings.h"
#include "cluster/ownership_state.h"
#include "service/ownership.h"

namespace aenv::cluster {

struct Cluster;
using service::VmLock;

// Ownership on a node of a cluster: the transitions of ownership_state.h, made in etcd, in the repository and
// in the VM's folder. A transition can be interrupted at any point, and the reconciler then finishes or
// undoes it. Thread-safe.
class EtcdOwnership final : public service::Ownership {
 public:
  explicit EtcdOwnership(Cluster& cluster) : cluster_(cluster) {}

  // The next five methods are defined in etcd_registry.cc.
  std::optional<vm::VmId> find(const std::string& word) override;
  std::unique_ptr<service::Reservation> reserve(const service::RequestKey& key) override;
  std::optional<vm::VmId> add(const std::vector<vm::VmId>& ids, const service::RequestKey& key) override;
  bool claim_volume(const std::string& name) override;
  void release_volume(const std::string& name) override;

  void settle(const vm::VmId& id) override;
  void erase_released(std::vector<vm::VmRecord>& records) override;
  VmLock lock(const vm::VmId& id) override { return {mutexes_, id}; }
  void note_pause(const VmLock& lock) override;
  void note_change(const VmLock& lock) override;
  void claim(const VmLock& lock) override;
  // Throws kNotHere for a VM that has no folder here, since the VM may still exist on another node.
  void remove(const std::vector<vm::VmId>& ids, Progress& progress) override;

  // The calls below are for the reconciler, for drains, and for other members' requests.

  struct Examination {
    Evidence evidence;
    std::optional<Binding> binding;
  };
  Examination examine(const VmLock& lock);
  [[nodiscard]] Circumstances circumstances_of(const vm::VmId& id, const std::optional<vm::VmRecord>& record);

  // Makes sure that etcd has the VM as this node's, and returns its binding. If the VM is kReleased, this
  // drops the local copy instead and returns nothing. If the VM is kDuplicate, this throws kConflict.
  std::optional<Binding> bind(const VmLock& lock);
  // Takes a paused VM to kStored. Returns false if the VM is not paused after all.
  bool store(const VmLock& lock);
  // Takes over a VM that is stored on any node. The VM stays stored, and is not resumed.
  void adopt(const VmLock& lock);
  enum class Unbinding { kOnAnyNode, kOnlyOwn };
  // Removes the VM from etcd and the repository. A copy on this node is then kReleased. Returns false if
  // there was no binding to remove.
  bool unbind(const VmLock& lock, Unbinding which = Unbinding::kOnAnyNode);
  // Takes a VM from kReleased to kAbsent: removes this node's copy, and then the tombstone.
  void drop_copy(const VmLock& lock);
  // Removes the stored VMs whose deadline has passed, and whose own node has left the cluster and so cannot
  // remove them.
  void remove_overdue_of_gone_nodes();

  bool is_locked(const vm::VmId& id) { return mutexes_.is_locked(id); }
  // The VMs for which Circumstances::was_seen_here is true.
  std::set<vm::VmId> seen_here();
  void note_seen_here(const vm::VmId& id, bool is_here);

 private:
  [[nodiscard]] vm::VmFolder folder_of(const vm::VmId& id) const;
  [[nodiscard]] bool can_move(const vm::VmRecord& record) const;
  // Like `bind`, but throws kNotHere where `bind` returns nothing.
  Binding require_binding(const VmLock& lock);
  store::RecordId snapshot_of_paused(store::Workspace& workspace, const vm::VmRecord& record);
  void unpack(std::string_view migration_record);
  bool has_ended(const vm::VmId& id, const Binding& binding);

  Cluster& cluster_;
  // Keeps two threads from making transitions of one VM at once, such as a resume that lifts the fence during
  // a push.
  service::VmMutexes mutexes_;
  std::mutex seen_mutex_;  // guards `seen_here_`, which requests and the reconciler both change
  std::set<vm::VmId> seen_here_;
};

}  // namespace aenv::cluster
