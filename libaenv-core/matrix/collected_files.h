#pragma once

#include "base/file.h"
#include "base/secret_mask.h"

// The host's side of --collect. Names and links in a folder of collected files come from a guest.
namespace aenv::matrix {

// Returns the name that the copy of `path` gets in a cell's folder of collected files.
std::string collected_name(const Path& path);

// Makes the folders of `relative` under `folder`, without following any link. Returns false if one of them is
// not a folder, or if something is already at `relative` itself.
bool make_room(const Path& folder, const Path& relative);

// Masks the secrets in the contents and names of a tree's files, and in the targets of its links. A file that
// has none is left as it is.
void mask_tree(const Path& path, const SecretMask& mask);

}  // namespace aenv::matrix
