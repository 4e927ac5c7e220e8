#pragma once

#include "base/progress.h"
#include "image/lazy/transfers.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Implements BlockCache::MayEvict. A cache file that holds all of a remote layer may be the layer's last
// copy. Unless the source confirms that it still has the blob, this function turns the file into an ordinary
// layer of the store before it allows the eviction.
bool secure_before_eviction(const store::Store& store, BlobSources& sources, const std::string& cache_name,
                            Progress& log) noexcept;

}  // namespace aenv::lazy
