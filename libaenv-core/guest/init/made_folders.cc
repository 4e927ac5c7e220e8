#include "guest/init/made_folders.h"

#include <sys/stat.h>

#include <array>

#include "base/error.h"

namespace aenv::guest {
namespace {

// `change` is a system call on `folder`. Returns whether it succeeded.
template <typename Change>
bool keeping_parent_times(const Path& folder, const Change& change) {
  const Path parent = folder.parent_path();
  struct stat status {};
  if (::stat(parent.c_str(), &status) != 0 || change() != 0) return false;
  const std::array times{status.st_atim, status.st_mtim};
  ::utimensat(AT_FDCWD, parent.c_str(), times.data(), 0);
  return true;
}

}  // namespace

void MadeFolders::make(const Path& folder) {
  if (path_exists(folder)) return;
  make(folder.parent_path());
  if (!keeping_parent_times(folder, [&] { return ::mkdir(folder.c_str(), 0755); }))
    fail_errno("making {}", folder.native());
  folders_.push_back(folder);
}

void MadeFolders::remove() {
  for (; !folders_.empty(); folders_.pop_back())
    keeping_parent_times(folders_.back(), [&] { return ::rmdir(folders_.back().c_str()); });
}

}  // namespace aenv::guest
