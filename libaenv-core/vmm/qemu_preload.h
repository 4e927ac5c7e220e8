#pragma once

#include <cerrno>
#include <cstring>

// What the supervisor and the library that it preloads into QEMU agree on.
namespace aenv::vmm {

// The library sends one byte on this socket, with a userfaultfd if it could open one.
constexpr int kPreloadSocketFd = 3;
// The name under which a VMM finds the shared memory file.
constexpr const char* kMemoryFile = "memory";
// If this variable is set, the time stamp counter runs at so many MHz in QEMU, whatever the host's rate.
constexpr const char* kTscRateVariable = "AENV_TSC_MHZ";

// For the library. A wrapper script that starts QEMU loads it too.
inline bool is_in_qemu() { return std::strstr(program_invocation_short_name, "qemu") != nullptr; }

}  // namespace aenv::vmm
