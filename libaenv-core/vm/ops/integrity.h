#pragma once

#include "vm/model/launch_plan.h"
#include "vm/model/record.h"
#include "storage/store/check.h"

// Checking what a VM is made of, before it is used and for fsck.
//
// A published layer has its digest. One that is still a VM's own gets a CRC-32C when the VM pauses, which is
// computed while the layer is being synced and so costs the pause little. With the sum goes the file's
// identity, so that only a file that has been written to or copied is read again. A layer without a sum, of a
// running VM or one that an older aenv paused, is checked for its size.
namespace aenv::vm {

// Gives each unpublished layer a sum, if it has none.
void add_sums(Checkpoint& checkpoint, const LayerPlace& place);

enum class Reread { kIfChanged, kAlways };
// These throw kDamaged for a layer that is missing, unreadable or not what was written.
void verify_own_layers(const Chain& chain, const LayerPlace& place, Reread reread);
void verify_published_layers(const Chain& chain, const store::Store& store);

// For a paused VM whose lock the caller holds. The record learns the identity of files that had to be read.
void verify_for_resume(const VmFolder& folder, VmRecord& record);
// The layers, the kernel of a boot, and the cached flat copy of the memory, which is dropped if it is wrong.
void verify_for_start(const Checkpoint& checkpoint, const LayerPlace& place, const LaunchPlan& plan);

// The damage in the records of VMs and pools, and in VMs' unpublished layers. Safe beside any other command.
std::vector<store::Problem> find_vm_damage(const store::Store& store, bool read_layers);

}  // namespace aenv::vm
