#pragma once

#include <fcntl.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace aenv {

using Path = std::filesystem::path;

// Calls open(2) with O_CLOEXEC added, and throws if it fails.
UniqueFd open_file(const Path& path, int flags, mode_t mode = 0644);
// Like open_file, but returns an empty descriptor if the file does not exist.
UniqueFd open_if_exists(const Path& path, int flags);

bool path_exists(const Path& path);
// The size of a regular file or a block device.
uint64_t size_of(int fd, std::string_view what);
uint64_t size_of(const Path& path);

std::string read_file(const Path& path, uint64_t limit_bytes = 64 * kMiB);
std::optional<std::string> read_file_if_exists(const Path& path, uint64_t limit_bytes = 64 * kMiB);

// Returns the names in a folder, sorted, without those that begin with a dot. A missing folder gives an empty
// list.
std::vector<std::string> list_directory(const Path& path);

void make_directories(const Path& path, mode_t mode = 0755);
void rename_path(const Path& from, const Path& to);
// Gives an immutable file a second name: a hard link, or a copy where a link is not possible. If `to` exists,
// it is left alone and the result is false.
bool link_or_copy(const Path& from, const Path& to);
// Removes a file or a tree, if it is there.
void remove_tree(const Path& path);

void sync_file(int fd, std::string_view what);
// Syncs a file, or a folder's entries.
void sync_path(const Path& path);

enum class Durability {
  kPowerCut,  // synced: survives the loss of power
  kCrash,     // not synced: atomic, and survives the death of any process
};

// A file that appears whole or not at all. It is written under a hidden temporary name in its destination's
// folder. The temporary file is removed unless `commit` is called.
class AtomicFile {
 public:
  explicit AtomicFile(Path destination, mode_t mode = 0644);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  [[nodiscard]] int fd() const { return fd_.get(); }
  void commit(Durability durability = Durability::kPowerCut);

 private:
  Path destination_;
  Path temporary_;  // empty once committed
  UniqueFd fd_;
};

void write_file_atomically(const Path& path, std::string_view content,
                           Durability durability = Durability::kPowerCut, mode_t mode = 0644);

}  // namespace aenv
