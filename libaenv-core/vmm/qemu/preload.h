#pragma once

#include <cerrno>
#include <cstring>

// What the supervisor and the library that it preloads into QEMU agree on.
namespace aenv::vmm {

// The library sends one byte on this socket, with a userfaultfd if it could open one.
constexpr int kPreloadSocketFd = 3;
// Where QEMU may not connect to its disks' sockets, the library asks a SocketBroker on this socket.
constexpr int kBrokerSocketFd = 4;
// QEMU finds each disk under this name, followed by the digit of its slot.
constexpr const char* kDiskFilePrefix = "disk";
// The name under which a VMM finds the shared memory file.
constexpr const char* kMemoryFile = "memory";
// If this variable is set, its value is the rate in MHz at which the time stamp counter runs in QEMU,
// whatever the host's rate.
constexpr const char* kTscRateVariable = "AENV_TSC_MHZ";

// Tells the library whether it is in QEMU itself, since a wrapper script that starts QEMU loads it too.
inline bool is_in_qemu() { return std::strstr(program_invocation_short_name, "qemu") != nullptr; }

}  // namespace aenv::vmm
