#pragma once

#include <optional>

#include "base/file.h"

namespace aenv {

enum class LockMode { kShared, kExclusive };

// An flock(2) on a file or folder. The kernel releases it when its holder dies. Two FileLocks in one process
// exclude each other too.
class FileLock {
 public:
  // Creates the file if nothing is at `path`. A holder may remove the file: a waiter that then gets the lock
  // sees that `path` no longer names its file, and starts again. A passed deadline is kRetry.
  static FileLock acquire(const Path& path, LockMode mode, Deadline deadline = Deadline::never());
  static std::optional<FileLock> try_acquire(const Path& path, LockMode mode);
  // Never creates the file. Returns nullopt if `path` is missing, or someone holds a conflicting lock.
  static std::optional<FileLock> try_acquire_existing(const Path& path, LockMode mode);

  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  explicit FileLock(UniqueFd fd) : fd_(std::move(fd)) {}
  static std::optional<FileLock> take(const Path& path, int operation, bool create);

  UniqueFd fd_;
};

}  // namespace aenv
