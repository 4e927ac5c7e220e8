#pragma once

#include <string>
#include <vector>

#include "base/file.h"

// The agent is the kernel's module loader. The kernel runs it as /dev/aenv/modprobe whenever it needs a
// module, and the disk of modules is not mounted or read until then.
namespace aenv::guest {

constexpr const char* kModuleLoader = "/dev/aenv/modprobe";

// Call this before leaving the initramfs. It keeps a way back to the agent's shared libraries, if it has any.
void keep_own_libraries();

// The job `modules`: from now on, the kernel's modules come from the disk in this slot.
void use_module_disk(uint32_t slot, uint64_t size_bytes);
bool has_module_disk();
// Mounts the disk of modules unless it is mounted already, and returns its folder.
Path mount_module_disk();

// Does what `modprobe [-q] [--] NAME [PARAMETER=VALUE...]` does. Returns an exit status.
int run_modprobe(std::vector<std::string> arguments);

}  // namespace aenv::guest
