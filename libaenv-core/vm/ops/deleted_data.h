#pragma once

// Under a VMM that drops discards (see vmm::Traits), the data of a deleted file would stay in every layer
// that is made of the guest's disks. These functions find the free blocks of the guest's ext4 and discard
// them on its behalf.

#include <functional>
#include <string>

#include "storage/block/client.h"
#include "vm/model/checkpoint.h"

namespace aenv::vm {

// Discards the blocks that a running guest has freed on its disk in `slot`, which the export `export_id`
// serves. The guest runs on and need not be frozen. `connect` gives a connection to its agent. If the agent
// cannot list free blocks, nothing is discarded.
void trim_running_disk(const block::Client& client, const std::string& export_id, size_t slot,
                       const std::function<UniqueFd()>& connect);

// Drops deleted data from a disk that is copied without its guest's memory. Layers that are not yet published
// are replaced by one merged layer that lacks the deleted data. If that fails, `progress` is warned and the
// disk stays as it is.
void trim_detached_disk(DiskState& disk, const LayerPlace& place, Progress& progress);

}  // namespace aenv::vm
