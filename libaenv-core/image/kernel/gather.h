#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace aenv::kernel {

struct Module {
  std::string name;
  std::string elf;
};

// All that a guest needs of a kernel, in memory.
struct Parts {
  std::string version;
  std::string vmlinux;
  std::vector<Module> modules;  // each after those that it depends on
};

// Each source is a Debian package, an RPM, a tree like an unpacked package, a bzImage or a vmlinux. Between
// them they hold one kernel. `modules` is a folder or a package to look for modules in as well. A kernel that
// could not find its disk is kDamaged.
Parts gather(const std::vector<Path>& sources, const std::optional<Path>& modules);

}  // namespace aenv::kernel
