#pragma once

// The file that keeps a VM from resuming while another node may take it over. See ownership_state.h.

#include "cluster/ownership_state.h"
#include "vm/model/record.h"

namespace aenv::cluster {

// The file is absent, or holds "storing", "stored", or "stored" and the digest of the VM's record and profile
// as etcd was told them. In format 1 an unannounced fence may also be empty.
Fence read_fence(const vm::VmFolder& folder);
// Cheaper than read_fence.
bool is_fenced(const vm::VmFolder& folder);
// Whether etcd may have the VM as stored.
inline bool is_announced(Fence fence) { return fence == Fence::kAnnounced || fence == Fence::kCurrent; }

// The caller holds the VM's lock file, so that the VM cannot be resuming. A fence that is there already stays
// as it is.
void raise_fence(const vm::VmFolder& folder);
// The next three are durable.
void announce_fence(const vm::VmFolder& folder);
void mark_fence_current(const vm::VmFolder& folder, const vm::VmRecord& record, const vm::Profile& profile);
void lift_fence(const vm::VmFolder& folder);

}  // namespace aenv::cluster
