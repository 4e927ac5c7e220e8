#pragma once

#include "image/kernel/kernel.h"

namespace aenv::kernel {

// Reads all of an imported kernel. Throws kDamaged unless it matches the ID that its folder is named for.
void verify(const Path& folder);
// Verifies the kernel that `image` belongs to, unless its files are unchanged since they were last verified.
// The bundled kernel belongs to the installation, and is not checked.
void verify_before_boot(const store::Store& store, const Path& image);

}  // namespace aenv::kernel
