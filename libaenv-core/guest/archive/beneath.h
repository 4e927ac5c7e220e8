#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"

// Opens folders by untrusted paths, and has the kernel keep those paths beneath a root folder.
namespace aenv::guest {

enum class Links : uint8_t {
  kRefuse,
  // A link is followed only if it stays beneath the root. If the root is the process's own "/", every link is
  // followed.
  kFollowBeneath,
};

// `path` is relative to `root`, and `flags` is O_PATH or O_RDONLY. The result is empty on failure, and errno
// is then ELOOP, EXDEV or ENOTDIR if the path leads through a link that may not be followed.
UniqueFd open_folder_beneath(int root, const std::string& path, int flags, Links links);

// The fallback of open_folder_beneath where there is no openat2(2), as before Linux 5.6: it opens one
// component at a time, and follows neither links nor "..".
UniqueFd open_folder_stepwise(int root, const std::string& path, int flags);

}  // namespace aenv::guest
