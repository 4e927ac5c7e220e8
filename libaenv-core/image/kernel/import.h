#pragma once

#include "image/kernel/gather.h"
#include "image/kernel/kernel.h"

namespace aenv::kernel {

// Durably adds a kernel to the store, makes it the default, and moves `name` to it.
Digest import(const store::Store& store, const Parts& parts, const std::optional<std::string>& name);

// Writes a kernel's folder outside any store. It appears whole or not at all, and must not exist yet.
Digest write_folder(const Parts& parts, const Path& folder);

// Why the store's kernels or their names cannot be used, by path: they cannot be read, or no longer match
// their IDs.
std::vector<std::pair<Path, std::string>> find_damage(const store::Store& store);

}  // namespace aenv::kernel
