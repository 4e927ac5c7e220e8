#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/deadline.h"

// What a process takes from the host. A process that has ended takes nothing.
namespace aenv::vm {

Clock::duration cpu_time_of(pid_t pid);

struct MemoryUsage {
  uint64_t private_bytes = 0;  // anonymous or swapped-out pages, which the process's exit frees
  uint64_t shared_bytes = 0;   // resident pages of files, which the host holds once and can drop
};
MemoryUsage memory_usage_of(pid_t pid);

}  // namespace aenv::vm
