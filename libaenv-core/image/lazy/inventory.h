#pragma once

#include <vector>

#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"
#include "storage/store/store.h"

namespace aenv::lazy {

struct RemoteLayerState {
  cache::Stub stub;
  uint64_t cached_bytes = 0;  // of its blob
  cache::Verdict verdict = cache::Verdict::kNone;
};

// Returns nullopt unless the store has a stub for this layer.
std::optional<RemoteLayerState> find_remote_layer(const store::Store& store, const Digest& layer);

// The disk space that the block cache takes.
uint64_t cache_disk_bytes(const store::Store& store);

}  // namespace aenv::lazy
