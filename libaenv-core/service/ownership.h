#pragma once

#include <memory>

#include "service/vm_mutexes.h"
#include "service/vm_service.h"

namespace aenv::service {

// Keeps other attempts with the same idempotency key from starting a second VM, for as long as it lives.
class Reservation {
 public:
  virtual ~Reservation() = default;

  // The VM that an earlier attempt has started, which is then the answer to this one too.
  std::optional<vm::VmId> earlier;
};

// Decides which VMs this host may run, and tells whoever else must know. Thread-safe.
//
// A host by itself owns every VM in its state directory, so LocalOwnership has little to do. In a cluster a
// VM moves between nodes through the states of cluster/ownership_state.h, and cluster::EtcdOwnership makes
// those transitions.
class Ownership {
 public:
  virtual ~Ownership() = default;

  // By its name, its ID or the start of that, on any node.
  virtual std::optional<vm::VmId> find(const std::string& word) = 0;
  // Waits out a move of the VM, and drops this host's copy if the VM has moved or been removed.
  virtual void settle(const vm::VmId& id) = 0;
  // Erases from a listing the copies of VMs that have moved or been removed.
  virtual void erase_released(std::vector<vm::VmRecord>& records) = 0;

  // Before a start. A key that is empty reserves nothing.
  virtual std::unique_ptr<Reservation> reserve(const RequestKey& key) = 0;
  // After it, and before any client hears of the new VMs. If another attempt with the same key has won
  // meanwhile, this returns that attempt's VM, and the caller removes its own. A name that is taken is
  // kConflict.
  virtual std::optional<vm::VmId> add(const std::vector<vm::VmId>& ids, const RequestKey& key) = 0;

  // While this is held, the VM does not move, and no other thread pauses, resumes or stores it.
  virtual VmLock lock(const vm::VmId& id) = 0;
  // Once a VM has been paused on request. On return it outlasts this node, if it can be moved at all.
  virtual void release(const VmLock& lock) = 0;
  // Once the record or the profile of a VM that may be stored has changed.
  virtual void note_change(const VmLock& lock) = 0;
  // Before a paused VM resumes here. If it is another node's by now, that is kNotHere.
  virtual void claim(const VmLock& lock) = 0;
  // Removes the VMs from this host, and from wherever else they are known.
  virtual void remove(const std::vector<vm::VmId>& ids, Progress& progress) = 0;

  // A volume stays on the host that made it. Claiming is false if another node has a volume of that name.
  virtual bool claim_volume(const std::string& name) = 0;
  virtual void release_volume(const std::string& name) = 0;
};

}  // namespace aenv::service
