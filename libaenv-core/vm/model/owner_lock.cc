#include "vm/model/owner_lock.h"

#include <sys/file.h>
#include <sys/socket.h>

#include <thread>

#include "base/socket.h"

namespace aenv::vm {
namespace {

Path owner_lock_file(const VmFolder& folder) { return folder.path() / "tie"; }

Path owner_locks_folder(const store::Store& store) { return store.vms() / ".ties"; }

// Waits until the owner releases its lock, and returns whether it left the file behind. If the wait fails,
// the VM counts as kept.
bool ends_abandoned(int owner_lock, const Path& path) {
  while (::flock(owner_lock, LOCK_SH) != 0) {
    if (errno != EINTR) return false;
  }
  return ::access(path.c_str(), F_OK) == 0;
}

}  // namespace

FileLock take_owner_lock(const store::Store& store, const VmFolder& folder) {
  FileLock owner_lock = FileLock::acquire(owner_lock_file(folder), LockMode::kExclusive);
  make_directories(owner_locks_folder(store));
  link_or_copy(owner_lock_file(folder), owner_locks_folder(store) / folder.path().filename());
  return owner_lock;
}

void remove_owner_lock(const store::Store& store, const VmId& id) {
  remove_tree(owner_lock_file({store, id}));
  unlist_owner_lock(store, id);
}

void unlist_owner_lock(const store::Store& store, const VmId& id) {
  remove_tree(owner_locks_folder(store) / id.text());
}

void share_owner_lock(const VmFolder& from, const VmFolder& to) {
  if (has_owner(from)) link_or_copy(owner_lock_file(from), owner_lock_file(to));
}

bool has_owner(const VmFolder& folder) { return path_exists(owner_lock_file(folder)); }

bool is_abandoned(const VmFolder& folder) {
  return FileLock::try_acquire_existing(owner_lock_file(folder), LockMode::kShared).has_value();
}

std::vector<VmId> list_abandoned_vms(const store::Store& store) {
  std::vector<VmId> abandoned;
  for (const std::string& name : list_directory(owner_locks_folder(store))) {
    const auto id = VmId::parse(name);
    if (!id || !FileLock::try_acquire_existing(owner_locks_folder(store) / name, LockMode::kShared)) continue;
    const VmFolder folder(store, *id);
    if (is_abandoned(folder)) abandoned.push_back(*id);
    if (!has_owner(folder)) unlist_owner_lock(store, *id);
  }
  return abandoned;
}

UniqueFd watch_owner(const VmFolder& folder) {
  UniqueFd owner_lock = open_if_exists(owner_lock_file(folder), O_RDONLY);
  if (!owner_lock) return {};
  auto sockets = make_socket_pair();
  std::thread([owner_lock = std::move(owner_lock), path = owner_lock_file(folder),
               socket = std::move(sockets.second)] {
    if (!ends_abandoned(owner_lock.get(), path)) ::send(socket.get(), "k", 1, MSG_NOSIGNAL);
  }).detach();
  return std::move(sockets.first);
}

}  // namespace aenv::vm
