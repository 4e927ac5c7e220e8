#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "storage/store/record.h"

// What every VMM gives the guest's kernel for a boot.
namespace aenv::vmm {

// An archive with the agent as /init, the modules, and the agent's libraries if it could not be linked
// statically.
std::string make_initramfs(const Path& agent, const std::vector<Path>& modules);

std::string kernel_command_line(const store::Machine& machine);

}  // namespace aenv::vmm
