#pragma once

#include "base/progress.h"
#include "image/oci/disk_layers.h"
#include "storage/store/workspace.h"

namespace aenv::image {

// Raise it whenever the same image would convert to other bytes than before.
constexpr int kConverterVersion = 1;

// Gives one published and leased layer for each of `layers`, or an empty filesystem for none. It converts
// only those that the store does not have yet.
store::LayerList convert_layers(store::Workspace& workspace, repo::Repository& repository,
                                const std::vector<DiskLayer>& layers, uint64_t disk_size_bytes,
                                Progress& progress);

}  // namespace aenv::image
