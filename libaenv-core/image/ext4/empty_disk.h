#pragma once

#include "storage/store/workspace.h"

namespace aenv::image {

// Publishes a layer that holds an empty ext4. Disks of one size share it.
store::LayerRef make_empty_disk(store::Workspace& workspace, uint64_t size_bytes);

}  // namespace aenv::image
