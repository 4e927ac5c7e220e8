#pragma once

#include "vm/model/record.h"

// Reading the disks of a VM that has no guest any more.
namespace aenv::vm {

// One disk of a VM that is not running, and whose lock the caller holds, with all that reached the host. Its
// layers are leased by the workspace or linked into it. The VM stays as it is.
DiskState salvage_disk(store::Workspace& workspace, const VmRecord& record, size_t slot);

}  // namespace aenv::vm
