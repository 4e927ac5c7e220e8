#pragma once

#include "image/ext4/volume.h"
#include "image/inspect/filesystem.h"

namespace aenv::inspect {

// Follows an inode's extent tree or indirect blocks. This implements FileSystem::placement.
FileLayout read_file_layout(image::Ext4Volume& volume, InodeNumber number);

}  // namespace aenv::inspect
