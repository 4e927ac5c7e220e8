#pragma once

#include <map>
#include <string>

#include "image/kernel/binaries.h"

namespace aenv::kernel {

// The content of each file of a folder like /lib/modules/VERSION, by its path in that folder.
using ModuleFiles = std::map<std::string, std::string>;

struct IndexedModule {
  std::string path;  // in that folder
  ModuleInfo info;
};

// Adds the files that depmod(8) would write: text for the agent and BusyBox, and tries for kmod. `modules` is
// keyed by name. A module is left out if one that it needs is missing. What is built into the kernel is read
// from modules.builtin and modules.builtin.modinfo in `files`.
void add_module_indexes(const std::map<std::string, IndexedModule>& modules, ModuleFiles& files);

}  // namespace aenv::kernel
