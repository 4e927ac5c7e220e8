#pragma once

#include "vm/model/record.h"

// A VM's record names processes, and its folder names control groups, a network link and stop hooks. If the
// state directory is copied, all of those still belong to the original VM. To tell a copy from the original,
// a VM's lock file holds its own inode number, which will not match the inode of a copy of that file.
namespace aenv::vm {

// Whether the VM last ran in another state directory, of which this one is a copy. If so, nothing that it had
// on the host may be signalled or removed from here.
bool ran_elsewhere(const VmFolder& folder, const VmRecord& record);

// These two functions mark the VM as belonging to this state directory. The caller holds the VM's lock, and
// is about to start its supervisor.
void claim_new_vm(const VmFolder& folder, const VmId& id);
void claim_paused_vm(const VmFolder& folder, VmRecord& record);

// The ID that the VM's network link is named for. It is normally the VM's own ID. In a copied state directory
// it is a random ID, because the copied VM may run at the same time as the original.
VmId network_id_of(const VmFolder& folder, const VmRecord& record);

}  // namespace aenv::vm
