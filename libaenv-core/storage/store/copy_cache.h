#pragma once

#include <chrono>

#include "storage/store/store.h"

// The cache of the disks that --copy has made. Each host folder has an entry, which is a folder with layers
// and a listing; vm/ops/copy_layers.h writes those. A VM has hard links to the layers, so an entry can be
// removed at any time.
namespace aenv::store {

struct CachedCopy {
  Digest key;
  uint64_t bytes = 0;  // without the layers that VMs or snapshots use too
  std::chrono::system_clock::time_point last_used;
};

Path cached_copy_folder(const Store& store, const Digest& key);
// Hold this to read or change an entry. It keeps two starts from building the same layer, and gc from
// removing an entry that is half read. It creates the entry, and marks it as used.
[[nodiscard]] FileLock lock_cached_copy(const Store& store, const Digest& key);

// The least recently used comes first.
std::vector<CachedCopy> list_cached_copies(const Store& store);
// An entry that is locked is left alone.
void remove_cached_copy(const Store& store, const Digest& key);

}  // namespace aenv::store
