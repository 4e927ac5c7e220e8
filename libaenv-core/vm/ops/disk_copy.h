#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// Returns one disk of a VM in any state, with its layers leased by the workspace or linked into it.
DiskState take_disk(store::Workspace& workspace, const VmId& id, size_t slot);

// Returns the present content of one disk of a VM in any state, with its layers published and leased.
DiskState copy_disk(store::Workspace& workspace, const VmId& id, size_t slot, Progress& progress);

// Publishes the disk that is mounted at `mount_path` as an image. The image is durable but unnamed, and
// leased by the workspace.
store::RecordId recover_disk(store::Workspace& workspace, const VmId& id, const std::string& mount_path,
                             Progress& progress);

}  // namespace aenv::vm
