#pragma once

#include <memory>

#include "service/vm_mutexes.h"
#include "service/vm_service.h"

namespace aenv::service {

// Outside a cluster, other attempts with the same idempotency key wait while a Reservation exists. In a
// cluster they do not wait, and Ownership::add decides which attempt wins.
class Reservation {
 public:
  virtual ~Reservation() = default;

  // The VM that an earlier attempt has started, if any. The present attempt then returns that VM and starts
  // none.
  std::optional<vm::VmId> earlier;
};

// Decides which VMs this host may run, and in a cluster records that for the other nodes. Thread-safe.
//
// A host by itself owns every VM in its state directory, so LocalOwnership has little to do. In a cluster a
// VM moves between nodes through the states of cluster/ownership_state.h, and cluster::EtcdOwnership makes
// those transitions.
class Ownership {
 public:
  virtual ~Ownership() = default;

  // Finds a VM on any node by its name, its ID or the start of its ID.
  virtual std::optional<vm::VmId> find(const std::string& word) = 0;
  // Waits for any move of the VM to end, and drops this host's copy if the VM has moved or been removed.
  virtual void settle(const vm::VmId& id) = 0;
  // Erases from a listing the copies of VMs that have moved or been removed.
  virtual void erase_released(std::vector<vm::VmRecord>& records) = 0;

  // Call this before a start. An empty key reserves nothing.
  virtual std::unique_ptr<Reservation> reserve(const RequestKey& key) = 0;
  // Call this after the start, and before any client hears of the new VMs. If another attempt with the same
  // key has won meanwhile, this returns that attempt's VM, and the caller must remove the VM that it started.
  // Throws kConflict if a VM's name is taken.
  virtual std::optional<vm::VmId> add(const std::vector<vm::VmId>& ids, const RequestKey& key) = 0;

  // While this lock is held, the VM does not move, and no other thread pauses, resumes or stores it.
  virtual VmLock lock(const vm::VmId& id) = 0;
  // Call this once a VM has been paused on request. If the VM can move between nodes, it is stored on return,
  // and so survives the loss of this node.
  virtual void note_pause(const VmLock& lock) = 0;
  // Call this once a VM's record or profile has changed, so that a stored VM is stored again.
  virtual void note_change(const VmLock& lock) = 0;
  // Call this before a paused VM resumes here. Throws kNotHere if another node has taken the VM over.
  virtual void claim(const VmLock& lock) = 0;
  // Removes the VMs from this host, and in a cluster also from etcd and the repository.
  virtual void remove(const std::vector<vm::VmId>& ids, Progress& progress) = 0;

  // A volume stays on the host that made it. claim_volume returns false if another node has a volume of that
  // name.
  virtual bool claim_volume(const std::string& name) = 0;
  virtual void release_volume(const std::string& name) = 0;
};

}  // namespace aenv::service
