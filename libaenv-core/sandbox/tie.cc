#include "sandbox/tie.h"

#include <sys/file.h>
#include <sys/socket.h>

#include <thread>

#include "base/socket.h"

namespace aenv::sandbox {
namespace {

Path tie_file(const VmFolder& folder) { return folder.path() / "tie"; }

Path ties_folder(const store::Store& store) { return store.vms() / ".ties"; }

// In doubt, the VM stays.
bool ends_abandoned(int tie, const Path& path) {
  while (::flock(tie, LOCK_SH) != 0) {
    if (errno != EINTR) return false;
  }
  return ::access(path.c_str(), F_OK) == 0;
}

}  // namespace

FileLock tie_to_this_process(const store::Store& store, const VmFolder& folder) {
  FileLock tie = FileLock::acquire(tie_file(folder), LockMode::kExclusive);
  make_directories(ties_folder(store));
  link_or_copy(tie_file(folder), ties_folder(store) / folder.path().filename());
  return tie;
}

void untie(const store::Store& store, const VmId& id) {
  remove_tree(tie_file({store, id}));
  forget_tie(store, id);
}

void forget_tie(const store::Store& store, const VmId& id) { remove_tree(ties_folder(store) / id.text()); }

bool is_tied(const VmFolder& folder) { return path_exists(tie_file(folder)); }

bool is_abandoned(const VmFolder& folder) {
  return FileLock::try_acquire_existing(tie_file(folder), LockMode::kShared).has_value();
}

std::vector<VmId> list_abandoned_vms(const store::Store& store) {
  std::vector<VmId> abandoned;
  for (const std::string& name : list_directory(ties_folder(store))) {
    const auto id = VmId::parse(name);
    if (!id || !FileLock::try_acquire_existing(ties_folder(store) / name, LockMode::kShared)) continue;
    const VmFolder folder(store, *id);
    if (is_abandoned(folder)) abandoned.push_back(*id);
    if (!is_tied(folder)) forget_tie(store, *id);
  }
  return abandoned;
}

UniqueFd watch_tie(const VmFolder& folder) {
  UniqueFd tie = open_if_exists(tie_file(folder), O_RDONLY);
  if (!tie) return {};
  auto sockets = make_socket_pair();
  std::thread([tie = std::move(tie), path = tie_file(folder), socket = std::move(sockets.second)] {
    if (!ends_abandoned(tie.get(), path)) ::send(socket.get(), "k", 1, MSG_NOSIGNAL);
  }).detach();
  return std::move(sockets.first);
}

}  // namespace aenv::sandbox
