#include "storage/store/debris.h"

#include <array>

#include "storage/cache/stub.h"
#include "storage/store/volume.h"

namespace aenv::store {
namespace {

// No lock covers a temporary file, so only its age shows that its writer has died.
constexpr std::chrono::hours kAbandonedAfter{1};

// Folders of small cache files that begin with the digest of a layer or a record. These hint files do not
// protect the layer or record from gc.
constexpr std::array kHintFolders{"blobs", "converted", "pulled", "sources", "steps"};

void add_temporaries(const Path& folder, std::vector<Path>& debris) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(".tmp-")) continue;
    const auto changed = last_changed(entry->path());
    if (changed && *changed < WallClock::now() - kAbandonedAfter) debris.push_back(entry->path());
  }
}

// The digest that a hint file begins with. Returns nullopt if the file cannot be read.
std::optional<Digest> target_of_hint(const Path& path) {
  Unreadable ignored;
  const std::string line = text_of(path, &ignored);
  return Digest::from_hex(std::string_view(line).substr(line.starts_with("sha256:") ? 7 : 0, 64));
}

}  // namespace

// A pinned layer's blocks are kept even without a stub: a pull fetches the first blocks under a lease, before
// it writes the stub.
std::vector<Path> find_orphaned_blocks(const Store& store, const Inventory& inventory) {
  std::vector<Path> orphans;
  for (const auto& [layer, path] : list_cached_blocks(store)) {
    if (!inventory.pinned.contains(layer) && !cache::is_stub(store.layer_path(layer)))
      orphans.push_back(path);
  }
  return orphans;
}

std::set<Digest> find_build_results(const Store& store) {
  std::set<Digest> results;
  for (const std::string& name : list_directory(store.cache() / "steps")) {
    if (const auto result = target_of_hint(store.cache() / "steps" / name)) results.insert(*result);
  }
  return results;
}

void sync_holders(const Store& store) {
  for (const Path& folder :
       {store.images(), store.snapshots(), store.derived(), store.vms(), volumes_folder(store)}) {
    if (path_exists(folder)) sync_path(folder);
  }
}

std::vector<Path> find_debris(const Store& store, const Inventory& inventory) {
  const auto exists = [&](const std::optional<Digest>& digest) {
    return digest && (inventory.pinned.contains(*digest) || path_exists(store.layer_path(*digest)) ||
                      find_record_file(store, *digest));
  };
  std::vector<Path> debris;
  for (const Path& folder :
       {store.root(), store.layers(), store.images(), store.snapshots(), store.names(), store.kernels(),
        store.kernels() / "names", store.cache() / "host", store.vms() / ".names"}) {
    add_temporaries(folder, debris);
  }
  for (const Path& parent : {store.derived(), store.vms(), volumes_folder(store), store.root() / "pools"}) {
    for (const std::string& name : list_directory(parent)) add_temporaries(parent / name, debris);
  }
  // The link that a reset has left, if its VM is gone.
  for (const std::string& name : list_directory(store.vms())) {
    if (std::filesystem::is_symlink(store.vms() / name) && !std::filesystem::exists(store.vms() / name))
      debris.push_back(store.vms() / name);
  }
  for (const std::string& name : list_directory(store.derived())) {
    if (!exists(Digest::from_hex(name))) debris.push_back(store.derived() / name);
  }
  for (const Path& path : find_orphaned_blocks(store, inventory)) debris.push_back(path);
  for (const char* kind : kHintFolders) {
    const Path folder = store.cache() / kind;
    add_temporaries(folder, debris);
    for (const std::string& name : list_directory(folder)) {
      if (!exists(target_of_hint(folder / name))) debris.push_back(folder / name);
    }
  }
  return debris;
}

}  // namespace aenv::store
