#pragma once

#include <vector>

#include "base/progress.h"
#include "image/repo/repository.h"
#include "storage/store/workspace.h"

namespace aenv::lazy {

// A layer as a manifest describes it. If the layer and the blob have the same digest, the blob is stored as
// it is. Otherwise the layer is unpacked from the blob.
struct RemoteLayer {
  store::LayerRef layer;
  Digest blob;
  uint64_t blob_size_bytes = 0;
  std::optional<Digest> tail;  // as image/lazy/chunk_sums.h describes
};

// An open repository, and what it takes to open it again.
struct PullSource {
  repo::Repository& repository;
  repo::Location location;
  repo::NetworkOptions network;
};

// Leases these layers, and durably puts a stub in the place of each that the store lacks. It reads and checks
// their indexes, and no data. It returns the layers that cannot stay remote, which the caller must download.
// Those are the layers whose blocks could not be verified one by one, and those for which the store has
// another server's stub, since only the digest can show which server is right.
std::vector<RemoteLayer> add_remote_layers(store::Workspace& workspace, const PullSource& origin,
                                           const std::vector<RemoteLayer>& layers, Progress& progress);

}  // namespace aenv::lazy
