#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "vmm/jail/view.h"

namespace aenv::vmm {

// The working directory of a jailed VMM.
constexpr const char* kJailFolder = "/vm";

// Whether this process has the privileges to run a VMM as another user.
bool may_change_user();

// A process's own namespaces, with a root directory that holds only the files of a View.
class Jail {
 public:
  struct Options {
    View view;
    Path mount_point;  // an empty folder
    // The user to become, which requires root. Without a `uid`, the process keeps its user, in a user
    // namespace.
    std::optional<uid_t> uid;
    // Empty files that the process may fill, with at most `scratch_bytes` in all. Without any, it can make no
    // file or socket.
    std::vector<Path> scratch_files;
    uint64_t scratch_bytes = 0;
    bool tap = false;
  };

  explicit Jail(Options options);

  // The flags that the process must be cloned with.
  [[nodiscard]] uint64_t clone_flags() const;
  // Called in the cloned process, so it must not allocate. Returns null, or else the step that failed, with
  // errno set.
  [[nodiscard]] const char* enter(bool& made_tap) const;

 private:
  struct Entry {
    Exposed exposed;
    std::string target;  // relative to the new root
    struct stat status;
    std::string link;  // the text, if it is to be a symbolic link
    bool copied;       // because the new user may not read the original
  };

  [[nodiscard]] bool map_own_ids() const;
  [[nodiscard]] bool make_tap() const;
  [[nodiscard]] bool place(const Entry& entry) const;
  [[nodiscard]] bool populate_root() const;

  Options options_;
  std::vector<std::string> folders_;  // parents first
  std::vector<Entry> entries_;
  std::string uid_map_, gid_map_, mount_options_;
};

}  // namespace aenv::vmm
