#pragma once

#include "storage/store/workspace.h"

namespace aenv::image {

// Publishes a layer that holds an empty ext4. All empty disks of the same size share that layer.
store::LayerRef make_empty_disk(store::Workspace& workspace, uint64_t size_bytes);

}  // namespace aenv::image
