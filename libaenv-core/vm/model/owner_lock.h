#pragma once

#include "vm/model/record.h"

// A VM is tied to the command that starts it, until that keeps it. The tie is a file that the command holds
// locked, so it shows the command's death whatever has become of the VM's first supervisor.
namespace aenv::vm {

[[nodiscard]] FileLock take_owner_lock(const store::Store& store, const VmFolder& folder);
// Before the lock is let go.
void remove_owner_lock(const store::Store& store, const VmId& id);
bool has_owner(const VmFolder& folder);
// Whether the command has died, or failed to remove the VM.
bool is_abandoned(const VmFolder& folder);
// The VMs that are so, found without looking at every VM: each tie has a second name in vms/.ties/. Those
// that an older aenv tied are missing.
std::vector<VmId> list_abandoned_vms(const store::Store& store);
// Removes that second name.
void unlist_owner_lock(const store::Store& store, const VmId& id);

// A socket that acts as the command's own did: a byte comes if the VM is kept, and the end if it is
// abandoned. Empty if the VM has no tie.
UniqueFd watch_owner(const VmFolder& folder);

}  // namespace aenv::vm
