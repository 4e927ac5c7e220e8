#include "vm/ops/process_usage.h"

#include <ctime>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace aenv::vm {

Clock::duration cpu_time_of(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &time) != 0) return {};
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

MemoryUsage memory_usage_of(pid_t pid) try {
  const std::string status = read_file_if_exists(fmt::format("/proc/{}/status", pid)).value_or("");
  MemoryUsage usage;
  for (const std::string_view line : split(status, '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() != 2) continue;
    const uint64_t bytes = parse_unsigned(split(trim(parts[1]), ' ').front()).value_or(0) * kKiB;
    if (parts[0] == "RssAnon" || parts[0] == "RssShmem" || parts[0] == "VmSwap") usage.private_bytes += bytes;
    if (parts[0] == "RssFile") usage.shared_bytes += bytes;
  }
  return usage;
} catch (const Error& error) {
  if (error.error_number() != ESRCH) throw;
  return {};
}

}  // namespace aenv::vm
