#pragma once

#include "image/inspect/tree.h"

// A block of inodes or directory entries is shared by many files, so who owns a block does not say who wrote
// a file. These functions look at the filesystem as it was at each layer instead. Layers count from 0 at the
// bottom.
namespace aenv::inspect {

// For each file, the layer that last made or changed it. Reading it, or linking to it, is no change.
std::vector<size_t> last_writers(FileSystem& filesystem, const std::vector<File>& files, Progress& progress);

// For a path that is missing: the layer that removed it, if it was ever there.
std::optional<size_t> remover_of(const layer::Stack& stack, std::string_view path);

}  // namespace aenv::inspect
