#include "base/lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <thread>

#include "base/error.h"

namespace aenv {
namespace {

int operation_of(LockMode mode) { return mode == LockMode::kShared ? LOCK_SH : LOCK_EX; }

bool still_named(int fd, const Path& path) {
  struct stat held {};
  struct stat named {};
  return ::fstat(fd, &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino &&
         held.st_dev == named.st_dev;
}

}  // namespace

std::optional<FileLock> FileLock::take(const Path& path, int operation, bool create) {
  for (;;) {
    UniqueFd fd = open_if_exists(path, O_RDONLY);
    if (!fd && !create) return std::nullopt;
    if (!fd) fd = open_file(path, O_RDWR | O_CREAT);
    if (::flock(fd.get(), operation) == 0) {
      if (still_named(fd.get(), path)) return FileLock(std::move(fd));
    } else if (errno == EWOULDBLOCK) {
      return std::nullopt;
    } else if (errno == EBADF) {
      fail(ErrorCode::kFailed, "{} cannot be locked on a network filesystem; use a local one", path.native());
    } else if (errno != EINTR) {
      fail_errno("locking {}", path.native());
    }
  }
}

FileLock FileLock::acquire(const Path& path, LockMode mode, Deadline deadline) {
  if (deadline == Deadline::never()) return *take(path, operation_of(mode), true);
  for (Milliseconds pause(1);; pause = std::min(pause * 2, Milliseconds(16))) {
    if (auto lock = try_acquire(path, mode)) return std::move(*lock);
    if (deadline.passed()) fail(ErrorCode::kRetry, "another process is holding {}", path.native());
    std::this_thread::sleep_for(pause);
  }
}

std::optional<FileLock> FileLock::try_acquire(const Path& path, LockMode mode) {
  return take(path, operation_of(mode) | LOCK_NB, true);
}

std::optional<FileLock> FileLock::try_acquire_existing(const Path& path, LockMode mode) {
  return take(path, operation_of(mode) | LOCK_NB, false);
}

}  // namespace aenv
