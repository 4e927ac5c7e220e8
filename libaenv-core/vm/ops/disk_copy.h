#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// One disk of a VM in any state, as of now, with its layers published and leased.
DiskState copy_disk(store::Workspace& workspace, const VmId& id, size_t slot, Progress& progress);

struct RecoveryOptions {
  std::optional<std::string> name;
  std::string mount_path = "/";
};
// Publishes that disk as an image. Durable on return.
store::RecordId recover_disk(const store::Store& store, const VmId& id, const RecoveryOptions& options,
                             Progress& progress);

}  // namespace aenv::vm
