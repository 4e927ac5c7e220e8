#pragma once

#include "vm/model/record.h"

// A VM's record names processes, and its folder names control groups, a network link and stop hooks. In a
// copy of the state directory all of those are the original's. To tell the two apart, a VM's lock file holds
// its own inode number, which no copy of the file has.
namespace aenv::vm {

// Whether the VM last ran in another state directory, of which this one is a copy. If so, nothing that it had
// on the host may be signalled or removed from here.
bool ran_elsewhere(const VmFolder& folder, const VmRecord& record);

// These mark the VM as this directory's own. The caller holds its lock, and is about to start its supervisor.
void claim_new_vm(const VmFolder& folder, const VmId& id);
void claim_paused_vm(const VmFolder& folder, VmRecord& record);

// The ID that the VM's network link is named for. It is the VM's own, except in a copy, whose VM may run
// beside the original's.
VmId network_id_of(const VmFolder& folder, const VmRecord& record);

}  // namespace aenv::vm
