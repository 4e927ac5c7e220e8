#pragma once

#include "vm/model/checkpoint.h"

namespace aenv::vm {

// Overwrites these values on the disks of a captured checkpoint, whose unpublished layers are the
// workspace's. On each disk, one new layer takes the place of those that the VM wrote. The VM's own files do
// not change, and neither does the checkpoint's memory.
void blank_secrets(store::Workspace& workspace, Checkpoint& checkpoint,
                   const std::vector<std::string>& values, Progress& progress);

}  // namespace aenv::vm
