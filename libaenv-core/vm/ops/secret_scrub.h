#pragma once

#include "vm/model/checkpoint.h"

namespace aenv::vm {

// Overwrites these values on the disks of a captured checkpoint, whose unpublished layers are the
// workspace's.
void blank_secrets(store::Workspace& workspace, Checkpoint& checkpoint,
                   const std::vector<std::string>& values, Progress& progress);

}  // namespace aenv::vm
