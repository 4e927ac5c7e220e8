#pragma once

#include "image/repo/repository.h"

namespace aenv::image {

// An OCI layout, or what `docker save` wrote, as a folder or an archive; its content tells which. The empty
// name means its only image, else "latest".
std::unique_ptr<repo::Repository> open_local_image(const Path& path, const Path& scratch_folder);

}  // namespace aenv::image
