#pragma once

#include "vm/model/record.h"

// A new VM belongs to the command that starts it, until that command keeps it. The owner lock is a file in
// the VM's folder that the command holds locked. It prevents a VM from being left behind when its command
// dies while the VM has no supervisor to notice, or no longer its first one.
//
// A file that exists and is locked means that the VM is owned, one that is not locked that it is abandoned,
// and no file that it has been kept. On disk the file is called "tie".
namespace aenv::vm {

[[nodiscard]] FileLock take_owner_lock(const store::Store& store, const VmFolder& folder);
// Marks the VM as kept. Call this before releasing the lock, or the VM would look abandoned in between.
void remove_owner_lock(const store::Store& store, const VmId& id);
bool has_owner(const VmFolder& folder);
// Whether the command has died, or failed to remove the VM.
bool is_abandoned(const VmFolder& folder);
// The abandoned VMs, found without looking at every VM: each owner lock has a second name in vms/.ties/.
// Release 9e763e8 made no such names, so its VMs are missing from this list.
std::vector<VmId> list_abandoned_vms(const store::Store& store);
// Removes the owner lock's second name.
void unlist_owner_lock(const store::Store& store, const VmId& id);

// For a supervisor that the owner did not start. Returns a socket that behaves like the starter's: a byte
// arrives if the VM is kept, and it closes without one if the VM is abandoned. Empty if the VM has no owner
// lock.
UniqueFd watch_owner(const VmFolder& folder);

}  // namespace aenv::vm
