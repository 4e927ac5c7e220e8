#pragma once

#include <array>
#include <ctime>

#include "base/file.h"

// A guest chooses where the links that are copied out of it lead. The extractor never follows them, but a
// later copy may name one in its own source or destination, as in `cp VM:/work/log results/log`. So each
// such link is marked as it is made, and the paths that a user names are checked for marked links.
namespace aenv::guest {

// The access and modification times that mark a link. Times are used because a link can have no extended
// attribute of ours. There are two marks, because each can be lost, and either is enough. The access time is
// set far in the future, but a filesystem mounted with strictatime resets it. The modification time is
// `modified`, capped at the present, with a fixed fraction of a second, but some filesystems keep no
// fraction.
std::array<timespec, 2> planted_link_times(timespec modified);

// Throws if following `path` on the host would pass through a marked link.
void check_path_to_read(const Path& path);

// Checks as check_path_to_read does. Since a filesystem may lose the mark, it also throws if `path` is any
// link to a file outside the link's own folder, apart from links in /dev and /proc.
void check_path_to_write(const Path& path);

}  // namespace aenv::guest
