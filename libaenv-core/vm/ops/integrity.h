#pragma once

#include "storage/store/check.h"
#include "vm/model/launch_plan.h"
#include "vm/model/layer_sums.h"
#include "vm/model/record.h"

// Checking what a VM is made of, before it is used and for fsck. model/layer_sums.h says what layers are
// checked against.
namespace aenv::vm {

// Checks the layers of a paused VM whose lock the caller holds. If a file had to be read, its present
// identity is stored in the record, so that it need not be read next time.
void verify_for_resume(const VmFolder& folder, VmRecord& record);
// Checks the layers, the kernel of a boot, and the cached flat copy of the memory, and deletes that copy if
// it is wrong.
void verify_for_start(const Checkpoint& checkpoint, const LayerPlace& place, const LaunchPlan& plan);

// Finds damage in the records of VMs and pools, and in VMs' unpublished layers. It is safe to call this while
// any other command runs.
std::vector<store::Problem> find_vm_damage(const store::Store& store, bool read_layers);

}  // namespace aenv::vm
