#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "image/repo/object_store.h"
#include "image/repo/repository.h"

namespace aenv::repo {
namespace {

constexpr mode_t kPrivateFile = 0600;
constexpr mode_t kPrivateFolder = 0700;

// The owner and mode of what we add to a repository. They follow the repository's folder, and never the
// umask: layers hold a guest's memory and files, and in a shared folder everyone relies on the objects of the
// others.
class Permissions {
 public:
  explicit Permissions(const Path& root) {
    if (::stat(root.c_str(), &root_) != 0) fail_errno("{}", root.native());
    struct stat marker {};
    if (::stat((root / "aenv-repository").c_str(), &marker) != 0) marker.st_mode = 0;
    const mode_t group = root_.st_mode & S_IRWXG;
    const mode_t others = root_.st_mode & S_IRWXO;
    // A plain mkdir gives the group and all others the same read access, so such a mode does not show that
    // the owner meant to share the folder.
    const bool is_shared =
        (root_.st_mode & (S_IWGRP | S_ISGID)) != 0 || group >> 3 != others || (marker.st_mode & S_IRGRP) != 0;
    mode_ = kPrivateFolder | (is_shared ? group : 0) | ((marker.st_mode & S_IROTH) != 0 ? others : 0);
  }

  void give_to_file(int fd) const { give(fd, mode_ & 0666); }
  void give_to_folder(int fd) const { give(fd, mode_ | (root_.st_mode & S_ISGID)); }

 private:
  // Some filesystems have no owners or modes, and the file then stays as it was made.
  void give(int fd, mode_t mode) const {
    const bool has_group = ::fchown(fd, root_.st_uid, root_.st_gid) == 0 ||
                           ::fchown(fd, static_cast<uid_t>(-1), root_.st_gid) == 0;
    // If the group could not be changed, our own group gets only the access that all others have, and not
    // what is meant for the folder's group.
    ::fchmod(fd, has_group ? mode : (mode & ~mode_t{S_IRWXG | S_ISGID}) | (mode & S_IRWXO) << 3);
  }

  struct stat root_ {};
  mode_t mode_ = 0;
};

std::optional<ObjectInfo> describe(const Path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT || errno == ESTALE) return std::nullopt;
    fail_errno("{}", path.native());
  }
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  return ObjectInfo{path.filename(), static_cast<uint64_t>(status.st_size),
                    WallTime(std::chrono::seconds(status.st_mtime))};
}

void make_durable_folder(const Path& folder, mode_t mode) {
  if (!path_exists(folder.parent_path())) make_durable_folder(folder.parent_path(), 0777);
  const bool was_there = path_exists(folder);
  make_directories(folder, mode);
  // A folder that exists is synced too, since the process that made it may have died before syncing. But its
  // parent may be one that we cannot open or write, and is then skipped.
  if (!was_there || ::access(folder.parent_path().c_str(), R_OK | W_OK) == 0) sync_path(folder.parent_path());
}

// Creates the folder under a temporary name, sets its permissions, and then renames it. Otherwise a kill
// between mkdir and chmod would leave the folder closed to the other users for good.
void add_subfolder(const Path& folder, const Permissions& permissions) {
  const Path draft = folder.parent_path() / (".tmp-" + random_hex(16));
  if (::mkdir(draft.c_str(), kPrivateFolder) != 0) fail_errno("creating {}", folder.native());
  const ScopeExit tidy([&] { ::rmdir(draft.c_str()); });
  permissions.give_to_folder(open_file(draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).get());
  const bool renamed =
      ::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str(), RENAME_NOREPLACE) == 0 ||
      (errno == EINVAL && ::rename(draft.c_str(), folder.c_str()) == 0);  // NFS lacks RENAME_NOREPLACE
  if (const int error = errno; !renamed && !path_exists(folder))
    throw system_error(error, "creating " + folder.native());
}

class FolderStore final : public ObjectStore {
 public:
  explicit FolderStore(const Path& root) : root_((root / "").parent_path()) {}

  std::optional<uint64_t> size_of(const std::string& key) override {
    const auto object = describe(root_ / key);
    return object ? std::optional(object->size_bytes) : std::nullopt;
  }

  std::optional<std::string> get(const std::string& key, uint64_t limit_bytes) override {
    return read_file_if_exists(root_ / key, limit_bytes);
  }

  void read(const std::string& key, ByteRange range, const Sink& sink, const TransferLimit& limit) override {
    const Path path = root_ / key;
    const UniqueFd fd = open_file(path, O_RDONLY | O_NONBLOCK);
    const Sink limited_sink = [&](ByteView bytes) {
      if (limit.stop.stop_requested() || limit.deadline.passed()) {
        fail(ErrorCode::kRetry, "gave up reading {}", path.native());
      }
      sink(bytes);
    };
    read_file_range({fd.get(), {0, aenv::size_of(fd.get(), path.native())}}, range, limited_sink,
                    path.native());
  }

  bool is_readable(const std::string& key) override {
    return static_cast<bool>(UniqueFd(::open((root_ / key).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)));
  }

  std::vector<ObjectInfo> list(const std::string& folder) override {
    std::vector<ObjectInfo> objects;
    for (const std::string& name : list_directory(root_ / folder)) {
      if (auto object = describe(root_ / folder / name)) objects.push_back(std::move(*object));
    }
    return objects;
  }

  void put(const std::string& key, const std::string& content) override {
    add(key, [&](const Sink& append) { append(as_bytes(content)); });
  }

  void put_blob(const std::string& key, const Descriptor& blob, int fd) override {
    add(key, [&](const Sink& append) {
      read_file_range({fd, {0, blob.size_bytes}}, {0, blob.size_bytes}, append, "the file to upload");
    });
  }

  void remove(const std::string& key, const TransferLimit& /*limit*/) override {
    const Path path = root_ / key;
    if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_errno("removing {}", path.native());
    // Without this sync, a power cut could bring a name back after its objects had been pruned.
    sync_path(path.parent_path());
  }

  void discard_unfinished(const std::string& folder, WallTime before) override {
    std::error_code missing;
    for (const auto& entry : std::filesystem::directory_iterator(root_ / folder, missing)) {
      if (!entry.path().filename().native().starts_with(".tmp-")) continue;
      const auto object = describe(entry.path());
      if (object && object->modified < before) remove_tree(entry.path());
    }
  }

 private:
  void add(const std::string& key, const std::function<void(const Sink&)>& fill) const {
    const Path path = root_ / key;
    if (!path_exists(root_)) make_durable_folder(root_, kPrivateFolder);
    const Permissions permissions(root_);
    if (!path_exists(path.parent_path())) add_subfolder(path.parent_path(), permissions);
    make_durable_folder(path.parent_path(), kPrivateFolder);
    AtomicFile file(path, kPrivateFile);
    permissions.give_to_file(file.fd());
    fill([&](ByteView bytes) { write_all(file.fd(), bytes, path.native()); });
    file.commit();
  }

  Path root_;
};

}  // namespace

std::unique_ptr<ObjectStore> open_folder(const Location& location) {
  return std::make_unique<FolderStore>(location.path);
}

}  // namespace aenv::repo
