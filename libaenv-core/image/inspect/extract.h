#pragma once

#include "image/inspect/tree.h"

namespace aenv::inspect {

// Writes all of a regular file's bytes in order.
void stream_file(FileSystem& filesystem, const Inode& file, int fd, const std::string& name);
// Copies a regular file's bytes to the empty file `fd`, and leaves holes where they are zeros. The copy gets
// the original's permissions and modification time.
void copy_file(FileSystem& filesystem, const Inode& file, int fd, const std::string& name);

// Copies a directory to `destination`, which must not exist yet. The copy appears whole or not at all. Links,
// permissions and times are kept. Owners, set-ID bits and attributes are not, and special files are left out
// with a warning.
void copy_tree(FileSystem& filesystem, const File& top, const Path& destination, Progress& progress);

}  // namespace aenv::inspect
