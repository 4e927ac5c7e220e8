#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "image/kernel/module_index.h"

namespace aenv::kernel {

struct Module {
  std::string name;
  std::string elf;
};

// All that a guest needs of a kernel, in memory.
struct Parts {
  std::string version;
  std::string vmlinux;
  std::vector<Module> modules;  // those that a boot needs, each after those that it depends on
  ModuleFiles module_files;     // every module, as it was packed, and their indexes; empty if there is none
};

// Collects a kernel and its modules. Each source is a Debian package, an RPM, a tree like
// an unpacked package, a bzImage or a vmlinux. Together the sources must hold one kernel. `modules` is a
// further folder or package to search for modules. Throws kDamaged if the kernel lacks a driver that a guest
// needs to mount its disk.
Parts gather(const std::vector<Path>& sources, const std::optional<Path>& modules);

}  // namespace aenv::kernel
