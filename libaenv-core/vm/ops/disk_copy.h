#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// One disk of a VM in any state, as of now, with its layers published and leased.
DiskState copy_disk(store::Workspace& workspace, const VmId& id, size_t slot, Progress& progress);

// Publishes the disk that is mounted there as an image. It is durable but unnamed, and leased by the
// workspace.
store::RecordId recover_disk(store::Workspace& workspace, const VmId& id, const std::string& mount_path,
                             Progress& progress);

}  // namespace aenv::vm
