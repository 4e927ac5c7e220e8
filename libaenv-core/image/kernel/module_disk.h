#pragma once

#include "image/kernel/kernel.h"
#include "image/kernel/module_index.h"

namespace aenv::kernel {

// Writes a layer with an ext4 filesystem that holds `files`. The same files always give the same bytes.
ModuleDisk write_module_disk(const ModuleFiles& files, const Path& path);

}  // namespace aenv::kernel
