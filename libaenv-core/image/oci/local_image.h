#pragma once

#include "image/repo/repository.h"

namespace aenv::image {

// Opens an OCI layout, or what `docker save` wrote, as a folder or an archive. The format is detected from
// the content. In the returned repository, the empty name means the only image, or "latest" if there are
// several.
std::unique_ptr<repo::Repository> open_local_image(const Path& path, const Path& scratch_folder);

}  // namespace aenv::image
