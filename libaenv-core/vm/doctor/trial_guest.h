#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Boots a guest with an empty disk and no network, snapshots it, and has the restored snapshot write to its
// disk. Returns that VM's record as it ran. The trial takes the same code path as any first start, in a state
// directory of its own inside `store`, and leaves nothing in `store` but cached facts about the host. No hook
// is run.
VmRecord run_trial_guest(const store::Store& store, Progress& progress);

}  // namespace aenv::vm
