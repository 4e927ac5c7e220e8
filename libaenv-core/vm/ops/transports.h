#pragma once

// How the block daemon hands a VM's disks and memory to its VMM.

#include "storage/block/client.h"
#include "storage/store/record.h"
#include "vm/model/launch_plan.h"

namespace aenv::vm {

// How a machine's VMM gets its disks here. Throws if there is no way.
block::Transport disk_transport(const store::Machine& machine);
// How the VMM gets a snapshot's memory. Empty stands for a flat file.
std::optional<block::Transport> memory_transport(const store::Machine& machine, const LaunchPlan& plan);

// What the disks fall back on where ublk is unavailable or has no free device.
block::Transport fallback_disk_transport(const store::Machine& machine);

}  // namespace aenv::vm
