#include "storage/store/copy_cache.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "storage/store/inventory.h"

namespace aenv::store {
namespace {

Path copies_folder(const Store& store) { return store.cache() / "copies"; }

// The lock is beside the entry, so that an entry never exists without it.
Path lock_of_cached_copy(const Store& store, const Digest& key) {
  return copies_folder(store) / (key.hex() + ".lock");
}

}  // namespace

Path cached_copy_folder(const Store& store, const Digest& key) { return copies_folder(store) / key.hex(); }

FileLock lock_cached_copy(const Store& store, const Digest& key) {
  make_directories(copies_folder(store));
  FileLock lock = FileLock::acquire(lock_of_cached_copy(store, key), LockMode::kExclusive);
  ::futimens(lock.fd(), nullptr);
  make_directories(cached_copy_folder(store, key), 0700);
  return lock;
}

std::vector<CachedCopy> list_cached_copies(const Store& store) {
  std::vector<CachedCopy> copies;
  for (const std::string& name : list_directory(copies_folder(store))) {
    const auto key = Digest::from_hex(name);
    if (!key) continue;
    const auto used = last_changed(lock_of_cached_copy(store, *key));
    copies.push_back(
        {*key, disk_usage(cached_copy_folder(store, *key)), used.value_or(WallClock::time_point())});
  }
  std::ranges::sort(copies, {}, &CachedCopy::last_used);
  return copies;
}

void remove_cached_copy(const Store& store, const Digest& key) {
  const Path path = lock_of_cached_copy(store, key);
  const auto lock = FileLock::try_acquire(path, LockMode::kExclusive);
  if (!lock) return;
  remove_tree(cached_copy_folder(store, key));
  remove_tree(path);
}

}  // namespace aenv::store
