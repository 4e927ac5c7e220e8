#pragma once

// Turning remote layers into ordinary ones. None of this loads the network libraries.

#include <functional>

#include "base/disk_reserve.h"
#include "base/progress.h"
#include "storage/cache/stub.h"
#include "storage/layer/source.h"
#include "storage/store/workspace.h"

namespace aenv::lazy {

// A function that passes all of a blob's bytes, in order, to the callback that it is given.
using BlobStream = std::function<void(const std::function<void(ByteView)>&)>;

// Publishes the layer that `stub` describes, in place of any stub. Throws kDamaged unless the bytes match the
// digests of both the blob and the layer, and kRetry if the layer would use the disk's reserved space.
void install_layer(store::Workspace& workspace, const cache::Stub& stub, const BlobStream& stream);
// Like install_layer, from a file on the store's filesystem that is known to have the blob's digest.
void install_checked_blob(store::Workspace& workspace, const cache::Stub& stub, const Path& blob_path,
                          DiskReserve reserve, Progress& progress);

// Downloads each of `layers` that is remote. Chunks that are in the cache are not fetched again.
void download_layers(const store::Store& store, const store::LayerList& layers, Progress& progress);

// Throws kDamaged unless `actual` is the digest that the stub gives for the blob, or for the layer.
void check_blob_digest(const cache::Stub& stub, const Digest& actual);
void check_layer_digest(const cache::Stub& stub, const Digest& actual);
// Returns the layer that is packed in `blob`. Throws kDamaged if the layer's size differs from the size in
// the stub.
std::shared_ptr<const layer::ByteSource> unpack(const cache::Stub& stub,
                                                std::shared_ptr<const layer::ByteSource> blob);

}  // namespace aenv::lazy
