#pragma once

#include <optional>
#include <vector>

#include "base/file.h"
#include "guest/archive/extractor.h"

// The paths that a Dockerfile names in the guest, which need not exist yet.
namespace aenv::guest {

// Resolves an absolute path. Every link is followed, including the last component and a link whose target is
// missing.
Path follow_links(const Path& path);

// Makes the folders of a path that are missing, and returns them, the outermost first. The umask applies.
std::vector<Path> make_folders(const Path& folder, mode_t permissions, const std::optional<Owner>& owner);

}  // namespace aenv::guest
