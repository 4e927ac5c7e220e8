#pragma once

// The file that keeps a VM from resuming while another node may take it over. See ownership_state.h.

#include "cluster/ownership_state.h"
#include "vm/model/record.h"

namespace aenv::cluster {

// The fence file is absent (kNone), or holds "storing" (kUnannounced), "stored" (kAnnounced), or "stored" and
// a digest of the record and profile that were sent to etcd (kCurrent, while the VM still matches the
// digest). In a cluster of format 1, an unannounced fence may also be an empty file.
Fence read_fence(const vm::VmFolder& folder);
// Only checks that the file exists, which is cheaper than read_fence.
bool is_fenced(const vm::VmFolder& folder);
// Whether etcd may have the VM as stored.
inline bool is_announced(Fence fence) { return fence == Fence::kAnnounced || fence == Fence::kCurrent; }

// The caller must hold the VM's lock file, so that the VM cannot be resuming. An existing fence is left
// unchanged.
void raise_fence(const vm::VmFolder& folder);
// The changes that the next three functions make survive a power cut.
void announce_fence(const vm::VmFolder& folder);
void mark_fence_current(const vm::VmFolder& folder, const vm::VmRecord& record, const vm::Profile& profile);
void lift_fence(const vm::VmFolder& folder);

}  // namespace aenv::cluster
