#pragma once

// For the launcher of the relocatable archive, which links no library. QEMU looks for its modules at a fixed
// path, so it must be told where the archive has them.

#include <cstdlib>
#include <cstring>

namespace aenv::vmm {

// The folder in lib/aenv/ that holds the loadable modules of the program with this name, or null if it has
// none.
inline const char* archive_modules_of(const char* program) {
  return std::strstr(program, "qemu") != nullptr ? "qemu" : nullptr;
}

inline void use_modules_in(const char* folder) { ::setenv("QEMU_MODULE_DIR", folder, 1); }

}  // namespace aenv::vmm
