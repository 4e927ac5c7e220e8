#include "storage/block/runtime_folder.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/random.h"
#include "storage/block/fuse.h"

namespace aenv::block {
namespace {

// The name, in the runtime folder, of a symbolic link to the daemon's lock file.
constexpr const char* kLockLinkName = "home";

std::string name_prefix() { return fmt::format("aenv-ublkd-{}-", ::geteuid()); }
std::string name_for(const struct stat& lock) {
  return fmt::format("{}{:x}-{:x}", name_prefix(), lock.st_dev, lock.st_ino);
}

bool is_private_folder(const Path& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & 077) == 0;
}

}  // namespace

RuntimeFolder RuntimeFolder::of(const Inheritance& inheritance) {
  struct stat lock {};
  if (::fstat(inheritance.lock.get(), &lock) != 0) fail_errno("the daemon's lock");
  std::vector<Path> paths;
  std::error_code ignored;
  // Use the link only if its target is named after our lock file. In a copied state directory, it leads to
  // the original's runtime folder.
  const Path linked = std::filesystem::read_symlink(inheritance.files.runtime_link(), ignored);
  if (linked.stem() == name_for(lock)) paths.push_back(linked);
  for (const char* base : {"/run", "/tmp", "/dev/shm"}) paths.push_back(Path(base) / name_for(lock));
  for (const Path& path : paths) {
    RuntimeFolder folder(path);
    folder.daemon_lock_ = inheritance.files.lock();
    folder.link_ = inheritance.files.runtime_link();
    if (folder.make_or_move()) return folder;
  }
  fail(ErrorCode::kFailed, "cannot make a private folder {} in /run, /tmp or /dev/shm", name_for(lock));
}

bool RuntimeFolder::make() {
  ::mkdir(path_.c_str(), 0700);
  if (!is_private_folder(path_)) return false;
  // The lock keeps other daemons, and also systemd-tmpfiles, from removing the folder.
  lock_ = FileLock::try_acquire_existing(path_, LockMode::kShared);
  ::unlink((path_ / kLockLinkName).c_str());
  return ::symlink(daemon_lock_.c_str(), (path_ / kLockLinkName).c_str()) == 0;
}

bool RuntimeFolder::make_or_move() {
  constexpr size_t kSuffixDigits = 12;
  if (make()) return true;
  if (::access(path_.parent_path().c_str(), W_OK) != 0 || is_private_folder(path_)) return false;
  path_.replace_extension(random_hex(kSuffixDigits));
  ::unlink(link_.c_str());
  return ::symlink(path_.c_str(), link_.c_str()) == 0 && make();
}

bool RuntimeFolder::renew() {
  if (is_private_folder(path_) && path_exists(path_ / kLockLinkName)) return false;
  if (!make_or_move()) fail(ErrorCode::kFailed, "{} was removed, and cannot be made again", path_.native());
  return true;
}

void RuntimeFolder::link(const std::string& id, const Path& folder) const {
  if (::symlink(folder.c_str(), (path_ / id).c_str()) != 0 && errno != EEXIST)
    fail_errno("{}", (path_ / id).native());
}

std::vector<RuntimeFolder> RuntimeFolder::abandoned_siblings() const {
  std::vector<RuntimeFolder> abandoned;
  for (const std::string& name : list_directory(usual_path_.parent_path())) {
    RuntimeFolder sibling(usual_path_.parent_path() / name);
    std::error_code ignored;
    // A folder that has no link to its daemon's lock yet is still being created.
    if (!name.starts_with(name_prefix()) || !is_private_folder(sibling.path_) ||
        !std::filesystem::is_symlink(sibling.path_ / kLockLinkName, ignored) ||
        sibling.state_directory_exists()) {
      continue;
    }
    sibling.lock_ = FileLock::try_acquire_existing(sibling.path_, LockMode::kExclusive);
    if (sibling.lock_) abandoned.push_back(std::move(sibling));
  }
  return abandoned;
}

// The number is the FNV-1a hash of the folder's usual path.
uint64_t RuntimeFolder::owner() const {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : usual_path_.native())
    hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

bool RuntimeFolder::state_directory_exists() const {
  struct stat lock {};
  if (::stat((path_ / kLockLinkName).c_str(), &lock) != 0) return errno != ENOENT && errno != ENOTDIR;
  return name_for(lock) == path_.stem();
}

void RuntimeFolder::unmount() const {
  if (::rmdir(mount_point().c_str()) != 0 && errno == EBUSY) FuseServer::unmount(mount_point());
}

// This does not use remove_tree, which would descend into a mount that could not be undone.
void RuntimeFolder::remove() const {
  // If a cleaner of /tmp has removed the folder, another user may have taken its name by now.
  if (!is_private_folder(path_)) return;
  unmount();
  for (const std::string& name : list_directory(path_)) {
    if (name == kLockLinkName) continue;
    if (path_ / name != mount_point()) ::unlink(nbd_socket(name).c_str());
    std::remove((path_ / name).c_str());
  }
  ::unlink((path_ / kLockLinkName).c_str());
  ::rmdir(path_.c_str());
}

}  // namespace aenv::block
