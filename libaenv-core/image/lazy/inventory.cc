#include "image/lazy/inventory.h"

#include <sys/stat.h>

namespace aenv::lazy {

std::optional<RemoteLayerState> find_remote_layer(const store::Store& store, const Digest& layer) {
  std::optional<cache::Stub> stub = cache::read_stub(store.layer_path(layer));
  if (!stub) return std::nullopt;
  const cache::ChunkFile file = cache::open_cached(store.root(), *stub);
  return RemoteLayerState{std::move(*stub), file.listed_bytes(), file.verdict()};
}

uint64_t cache_disk_bytes(const store::Store& store) {
  const Path folder = cache::blocks_folder(store.root());
  uint64_t total = 0;
  for (const std::string& name : list_directory(folder)) {
    struct stat status {};
    if (::lstat((folder / name).c_str(), &status) == 0)
      total += static_cast<uint64_t>(status.st_blocks) * 512;
  }
  return total;
}

}  // namespace aenv::lazy
