#pragma once

#include "vm/model/checkpoint.h"

namespace aenv::vm {

// The agent's job that mounts a disk of role kCopy, for the first time after the host has made it. In a later
// cold boot the disk is mounted like any drive.
inline std::vector<std::string> job_for_new_copy(size_t slot, const DiskState& disk,
                                                 const store::CommandDefaults& /*defaults*/) {
  return {"sync-tree", "attach", std::to_string(slot), std::to_string(disk.size_bytes), disk.mount_path};
}

}  // namespace aenv::vm
