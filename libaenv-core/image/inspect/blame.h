#pragma once

#include "image/inspect/tree.h"

// A block of inodes or directory entries is shared by many files, so the layer that supplies such a block
// need not be the layer that wrote a given file. These functions look at the filesystem as it was at each
// layer instead. Layers count from 0 at the bottom.
namespace aenv::inspect {

// Returns, for each file, the layer that last created or changed it. Reading a file or linking to it does not
// count as a change.
std::vector<size_t> last_writers(FileSystem& filesystem, const std::vector<File>& files, Progress& progress);

// Returns the layer that removed a missing path, or nullopt if the path never existed.
std::optional<size_t> remover_of(const layer::Stack& stack, std::string_view path);

}  // namespace aenv::inspect
