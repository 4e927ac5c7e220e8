#include "guest/archive/beneath.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>

#include "base/text.h"

namespace aenv::guest {
namespace {

constexpr int kFolderFlags = O_DIRECTORY | O_CLOEXEC;
// openat2 fails with EAGAIN on a ".." in a link's target if anything on the host is renamed or mounted
// meanwhile.
constexpr int kMaxAttempts = 100;

bool is_process_root(int folder) {
  struct stat ours {};
  struct stat root {};
  return ::fstat(folder, &ours) == 0 && ::stat("/", &root) == 0 && ours.st_dev == root.st_dev &&
         ours.st_ino == root.st_ino;
}

}  // namespace

UniqueFd open_folder_stepwise(int root, const std::string& path, int flags) {
  UniqueFd folder;
  const auto names = split(path, '/');
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == ".." || path.starts_with('/')) {
      errno = EXDEV;
      return {};
    }
    folder = UniqueFd(::openat(i == 0 ? root : folder.get(), std::string(names[i]).c_str(),
                               (i + 1 == names.size() ? flags : O_PATH) | kFolderFlags | O_NOFOLLOW));
    if (!folder) break;
  }
  return folder;
}

UniqueFd open_folder_beneath(int root, const std::string& path, int flags, Links links) {
  const bool anywhere = links == Links::kFollowBeneath && is_process_root(root);
  open_how how{};
  how.flags = static_cast<uint64_t>(flags | kFolderFlags);
  how.resolve = (anywhere ? RESOLVE_IN_ROOT : RESOLVE_BENEATH) |
                (links == Links::kRefuse ? RESOLVE_NO_SYMLINKS : RESOLVE_NO_MAGICLINKS);
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const long folder = ::syscall(SYS_openat2, root, path.c_str(), &how, sizeof how);
    if (folder >= 0) return UniqueFd(static_cast<int>(folder));
    // Older container runtimes answer EPERM to a system call that they do not know.
    if (errno == ENOSYS || errno == EPERM) {
      return anywhere ? UniqueFd(::openat(root, path.c_str(), flags | kFolderFlags))
                      : open_folder_stepwise(root, path, flags);
    }
    if (errno != EAGAIN && errno != EINTR) break;
  }
  return {};
}

}  // namespace aenv::guest
