#pragma once

#include "vm/model/record.h"

// A new VM belongs to the command that starts it, until that command keeps it. The owner lock is a file in
// the VM's folder that the command holds locked. It prevents a VM from being left behind if the command dies
// unnoticed. That can happen while the VM has no supervisor, or after a resume, whose new supervisor has no
// socket to the command.
//
// If the file is locked, the VM is owned. If it exists and is unlocked, the VM is abandoned. If there is no
// file, the VM has been kept. On disk the file is called "tie".
namespace aenv::vm {

[[nodiscard]] FileLock take_owner_lock(const store::Store& store, const VmFolder& folder);
// Marks the VM as kept. Call this before releasing the lock, or the VM would look abandoned in between.
void remove_owner_lock(const store::Store& store, const VmId& id);
bool has_owner(const VmFolder& folder);
// Whether the VM's owner has died, or has released the lock without keeping or removing the VM.
bool is_abandoned(const VmFolder& folder);
// The abandoned VMs, found without looking at every VM: each owner lock has a hard link in vms/.ties/.
// Release 9e763e8 made no such links, so its VMs are missing from this list.
std::vector<VmId> list_abandoned_vms(const store::Store& store);
// Removes the owner lock's hard link in vms/.ties/.
void unlist_owner_lock(const store::Store& store, const VmId& id);
// If a command owns the VM in `from`, it now owns the one in `to` as well.
void share_owner_lock(const VmFolder& from, const VmFolder& to);

// Lets a supervisor watch an owner that did not start it, as after a resume. Returns a socket that behaves
// like the socket to the starting command: a byte arrives if the VM is kept, and the socket closes without a
// byte if the VM is abandoned. Returns no socket if the VM has no owner lock.
UniqueFd watch_owner(const VmFolder& folder);

}  // namespace aenv::vm
