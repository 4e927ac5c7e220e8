#pragma once

// Turning remote layers into ordinary ones. None of this loads the network libraries.

#include <functional>

#include "base/disk_reserve.h"
#include "base/progress.h"
#include "storage/cache/stub.h"
#include "storage/layer/source.h"
#include "storage/store/workspace.h"

namespace aenv::lazy {

// Gives all of a blob, in order, to its argument.
using BlobStream = std::function<void(const std::function<void(ByteView)>&)>;

// Publishes the layer that `stub` describes, in place of any stub. Bytes that do not match both of its
// digests are kDamaged, and a layer that would take the disk's reserve is kRetry.
void install_layer(store::Workspace& workspace, const cache::Stub& stub, const BlobStream& stream);
// Like install_layer, from a file on the store's filesystem that is known to have the blob's digest.
void install_checked_blob(store::Workspace& workspace, const cache::Stub& stub, const Path& blob_path,
                          DiskReserve reserve, Progress& progress);

// Downloads those of these layers that are remote. Chunks that are in the cache are not fetched again.
void download_layers(const store::Store& store, const store::LayerList& layers, Progress& progress);

// Throws kDamaged unless `actual` is the digest that the stub gives for the blob, or for the layer.
void check_blob_digest(const cache::Stub& stub, const Digest& actual);
void check_layer_digest(const cache::Stub& stub, const Digest& actual);
// The contents of a blob that is unpacked to make the layer. A size other than the stub's is kDamaged.
std::shared_ptr<const layer::ByteSource> unpack(const cache::Stub& stub,
                                                std::shared_ptr<const layer::ByteSource> blob);

}  // namespace aenv::lazy
