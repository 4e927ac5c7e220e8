#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace aenv {

// The metadata that distinguishes a file or folder from its copies, and from what it was before a write.
// Times are in nanoseconds.
struct FileIdentity {
  uint64_t device = 0;  // may change at a reboot
  uint64_t inode = 0;
  int64_t birth_time = 0;  // 0 where the filesystem keeps none
  uint64_t size_bytes = 0;
  int64_t modification_time = 0;
  int64_t change_time = 0;  // adding or removing a hard link changes it too
  uint64_t links = 0;

  // Follows symbolic links. Returns nullopt if there is no such file.
  static std::optional<FileIdentity> of(const Path& path);

  // A string that stays the same across renames, writes and reboots.
  [[nodiscard]] std::string inode_stamp() const;
  // A string that stays the same across renames and reboots, and changes with every write.
  [[nodiscard]] std::string content_stamp() const;
};

}  // namespace aenv
