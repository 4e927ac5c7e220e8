#pragma once

#include "vm/model/record.h"

// Reading the disks of a VM that has no guest any more.
namespace aenv::vm {

// Returns one disk of a VM that is not running, with every write that reached the host. The caller holds the
// VM's lock. The disk's layers are leased by the workspace or linked into it. The VM stays as it is.
DiskState salvage_disk(store::Workspace& workspace, const VmRecord& record, size_t slot);

}  // namespace aenv::vm
