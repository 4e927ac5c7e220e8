#pragma once

#include <ctime>

#include "base/file.h"

// A guest chooses where the links that are copied out of it lead. The extractor never follows them, but a
// later copy may name one in its own source or destination, as in `cp VM:/work/log results/log`. So each
// such link is marked as it is made, and the paths that a user names are checked for marked links.
namespace aenv::guest {

// The mark is an access time far in the future: a link can have no extended attribute of ours, its other time
// must survive the copy, and the kernel's default, relatime, leaves such a time alone.
constexpr timespec kPlantedLinkAccessTime{4'102'444'800, 0};

// Throws if following `path` on the host would pass through a marked link.
void check_path_to_read(const Path& path);

// The same. Since a filesystem may lose the mark, it also throws if `path` is any link to a file outside the
// link's own folder, apart from those in /dev and /proc.
void check_path_to_write(const Path& path);

}  // namespace aenv::guest
