#include "guest/init/secret_files.h"

#include <sched.h>
#include <sys/stat.h>

#include "base/text.h"
#include "guest/init/build_paths.h"
#include "guest/init/made_folders.h"
#include "guest/init/mounts.h"

namespace aenv::guest {
namespace {

constexpr const char* kSecretsFolder = "/run/secrets";

UniqueFd make_detached_tmpfs() {
  constexpr const char* kDoing = "making a tmpfs for the secrets";
  const UniqueFd context = checked_fd(::fsopen("tmpfs", FSOPEN_CLOEXEC), kDoing);
  if (::fsconfig(context.get(), FSCONFIG_SET_STRING, "mode", "0755", 0) != 0 ||
      ::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) {
    fail_errno("{}", kDoing);
  }
  return checked_fd(::fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV), kDoing);
}

// The kernel does not clear the pages that it frees, so a later snapshot would still hold the value.
void overwrite_with_zeros(int file) {
  struct stat status {};
  if (::fstat(file, &status) != 0) return;
  const std::string zeros(std::min(static_cast<uint64_t>(status.st_size), 4 * kMiB), '\0');
  [[maybe_unused]] const ssize_t written = ::pwrite(file, zeros.data(), zeros.size(), 0);
  [[maybe_unused]] const int truncated = ::ftruncate(file, 0);
}

}  // namespace

// Makes /run/secrets a mount of its own, for as long as any command has secrets. A command can then stop
// sharing that one mount, and go on sharing the root.
class SecretFiles::MountPoint {
 public:
  MountPoint() {
    ScopeExit undo([&] { made_.remove(); });
    made_.make(follow_links(kSecretsFolder));
    attach(kSecretsFolder, kSecretsFolder, nullptr, MS_BIND | MS_REC);
    // As a peer of the root, the new mount would pass what is mounted on it to the root's other peers.
    attach("", kSecretsFolder, nullptr, MS_PRIVATE);
    undo.dismiss();
  }
  MountPoint(const MountPoint&) = delete;
  MountPoint& operator=(const MountPoint&) = delete;
  ~MountPoint() {
    ::umount2(kSecretsFolder, MNT_DETACH);
    made_.remove();
  }

  static std::shared_ptr<MountPoint> share() {
    static std::weak_ptr<MountPoint> current;
    std::shared_ptr<MountPoint> shared = current.lock();
    if (!shared) current = shared = std::make_shared<MountPoint>();
    return shared;
  }

 private:
  MadeFolders made_;
};

SecretFiles::SecretFiles(const std::vector<std::string>& secrets, const Account& owner)
    : mount_point_(MountPoint::share()), folder_(make_detached_tmpfs()) {
  for (const std::string_view secret : secrets) {
    const size_t equals = secret.find('=');
    if (equals == std::string_view::npos) fail(ErrorCode::kUsage, "a secret has no ID");
    const std::string id(secret.substr(0, equals));
    const std::string what = fmt::format("the secret '{}'", printable(id));
    if (id.find('/') != std::string::npos) fail(ErrorCode::kUsage, "{} has a slash in its ID", what);
    UniqueFd file =
        checked_fd(::openat(folder_.get(), id.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0400), what);
    write_all(file.get(), as_bytes(secret.substr(equals + 1)), what);
    if (::fchown(file.get(), owner.uid, owner.gid) != 0) fail_errno("{}", what);
    files_.emplace_back(id, std::move(file));
  }
}

SecretFiles::~SecretFiles() {
  for (const auto& [id, file] : files_) {
    ::unlinkat(folder_.get(), id.c_str(), 0);
    overwrite_with_zeros(file.get());
  }
}

bool SecretFiles::reveal() const {
  return ::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, kSecretsFolder, nullptr, MS_PRIVATE, nullptr) == 0 &&
         ::move_mount(folder_.get(), "", AT_FDCWD, kSecretsFolder,
                      MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) == 0;
}

}  // namespace aenv::guest
