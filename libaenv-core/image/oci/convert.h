#pragma once

#include "base/progress.h"
#include "image/oci/disk_layers.h"
#include "storage/store/workspace.h"

namespace aenv::image {

// Raise this version whenever a change makes the same image convert to different bytes.
constexpr int kConverterVersion = 1;

// Returns one published and leased layer for each of `layers`. If `layers` is empty, it returns one layer
// with an empty filesystem. It converts only the layers that the store does not have yet.
store::LayerList convert_layers(store::Workspace& workspace, repo::Repository& repository,
                                const std::vector<DiskLayer>& layers, uint64_t disk_size_bytes,
                                Progress& progress);

}  // namespace aenv::image
