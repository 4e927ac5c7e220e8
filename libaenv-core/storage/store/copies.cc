#include "storage/store/copies.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/file_identity.h"

namespace aenv::store {
namespace {

namespace fs = std::filesystem;

// The folders that hold locks, sockets, and files that are written in place.
constexpr std::array kLiveFolders{"run", "vms", "volumes", "pools", "api", "cache/blocks"};

// Whether a file or folder may stay shared with the original directory. Sealed layers never change, and are
// linked on purpose. A record is replaced, and never written in place. A VMM's folder is used only by its own
// supervisor.
bool may_stay_shared(const std::string& name) {
  return name == "layers" || name.starts_with("base-") || name.starts_with("layer-") ||
         name.ends_with(".json") || name == "vmm";
}

// Holes are preserved, because an upper or a file of cached blocks may consist mostly of holes.
void copy_contents(int from, int to, uint64_t size_bytes, const Path& path) {
  if (::ftruncate(to, static_cast<off_t>(size_bytes)) != 0) fail_errno("copying {}", path.native());
  std::vector<std::byte> buffer(kMiB);
  for (off_t at = 0; (at = ::lseek(from, at, SEEK_DATA)) >= 0;) {
    const off_t hole = ::lseek(from, at, SEEK_HOLE);
    const ssize_t count =
        ::pread(from, buffer.data(), std::min(buffer.size(), static_cast<size_t>(hole - at)), at);
    if (count < 0) fail_errno("copying {}", path.native());
    if (count == 0 || static_cast<uint64_t>(at) >= size_bytes) return;
    pwrite_all(to, {buffer.data(), static_cast<size_t>(count)}, static_cast<uint64_t>(at), path.native());
    at += count;
  }
  if (errno != ENXIO) fail_errno("copying {}", path.native());
}

void replace_with_copy(const Path& path, const struct stat& status) {
  const UniqueFd shared = open_file(path, O_RDONLY);
  AtomicFile own(path, status.st_mode & 0777);
  copy_contents(shared.get(), own.fd(), static_cast<uint64_t>(status.st_size), path);
  const std::array times{status.st_atim, status.st_mtim};
  ::futimens(own.fd(), times.data());
  own.commit(status.st_size > 0 ? Durability::kPowerCut : Durability::kCrash);
}

// With `has_user_names`, users chose the names of the folder's entries, so may_stay_shared cannot judge by
// those names.
void separate_folder(const Path& folder, bool has_user_names = false) {
  std::vector<std::string> names = list_directory(folder);
  // Reverse order copies an upper's index before its data, so the copied data has all that the index points
  // to.
  std::ranges::reverse(names);
  for (const std::string& name : names) {
    const Path path = folder / name;
    struct stat status {};
    if ((!has_user_names && may_stay_shared(name)) || ::lstat(path.c_str(), &status) != 0) continue;
    if (S_ISDIR(status.st_mode)) {
      separate_folder(path);
      continue;
    }
    const bool is_shared = S_ISLNK(status.st_mode) ? ::stat(path.c_str(), &status) == 0 : status.st_nlink > 1;
    if (is_shared && S_ISSOCK(status.st_mode)) remove_tree(path);
    if (is_shared && S_ISREG(status.st_mode) && (status.st_mode & S_IWUSR) != 0)
      replace_with_copy(path, status);
  }
}

// If a folder were shared through a symbolic link, each state directory would remove files from it that only
// the other still needs.
void refuse_shared_folders(const Store& store, const Path& identity_file) {
  for (const char* name :
       {"layers", "images", "snapshots", "names", "vms", "volumes", "pools", "run", "tmp", "cache", "api"}) {
    const Path folder = store.root() / name;
    if (!fs::is_symlink(folder) ||
        fs::weakly_canonical(folder).native().starts_with((store.root() / "").native()))
      continue;
    fail(ErrorCode::kFailed,
         "{} is a link out of a copied state directory, and the original may use the same folder; put a copy "
         "of that folder in its place, or delete {} if the original is gone",
         folder.native(), identity_file.native());
  }
}

}  // namespace

void separate_from_original(const Store& store) {
  const Path file = store.root() / "identity";
  const std::string identity = FileIdentity::of(store.root()).value().inode_stamp() + "\n";
  if (read_file_if_exists(file) == identity) return;
  // The lock keeps a second command from using or separating the copy while the first is still separating it.
  const FileLock lock = FileLock::acquire(store.root(), LockMode::kExclusive);
  const std::string written = read_file_if_exists(file).value_or("");
  if (written == identity) return;
  if (!written.empty()) {
    refuse_shared_folders(store, file);
    with_context("separating this copy of a state directory from its original", [&] {
      for (const std::string_view name : kLiveFolders)
        separate_folder(store.root() / name, name == "volumes" || name == "pools");
    });
  }
  try {
    write_file_atomically(file, identity, Durability::kCrash);
  } catch (const Error&) {
    // The directory is full or read-only, and gc and listings must still work then. A later command tries
    // again.
    ::unlink(file.c_str());
  }
}

}  // namespace aenv::store
