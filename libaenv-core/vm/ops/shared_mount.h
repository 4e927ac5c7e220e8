#pragma once

#include "vm/ops/launcher.h"

namespace aenv::vm {

// Mounting a copy costs a clone about as much as its start. So for many clones, one VM mounts the copies, and
// the clones are forks of that VM.

// Whether that is possible, and quicker, for these new VMs, which have copies to mount.
bool gains_from_shared_mount(const std::vector<VmRecord>& records);
// Starts the VMs in that way, and adds them to `vms`. The arguments are those of NewVms::start.
void start_with_shared_mount(NewVms& vms, const store::Workspace& workspace, std::vector<VmRecord> records,
                             LaunchPlan plan, Progress& progress);

}  // namespace aenv::vm
