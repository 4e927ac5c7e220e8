#pragma once

#include "image/lazy/layers.h"

namespace aenv::image {

// Leases these overlaybd layers. Those that the store lacks are downloaded whole, checked and published.
void download_whole(store::Workspace& workspace, repo::Repository& repository,
                    const std::vector<lazy::RemoteLayer>& layers, Progress& progress);

}  // namespace aenv::image
