#pragma once

#include "image/kernel/gather.h"
#include "image/kernel/kernel.h"

namespace aenv::kernel {

// Durably adds a kernel to the store, makes it the default, and moves `name` to it.
Digest import(const store::Store& store, const Parts& parts, const std::optional<std::string>& name);

// Writes a kernel's folder outside any store. The folder must not exist yet, and appears whole or not at all.
Digest write_folder(const Parts& parts, const Path& folder);

// Returns the path of each unusable kernel or kernel name in the store, with the reason: it cannot be read,
// or no longer matches its ID.
std::vector<std::pair<Path, std::string>> find_damage(const store::Store& store);

}  // namespace aenv::kernel
