#include <sys/statvfs.h>

#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "guest/init/file_info.h"

namespace aenv::guest {
namespace {

constexpr Milliseconds kInterval{200};

// The numbers on the line that begins with `name`.
std::vector<uint64_t> figures(std::string_view text, std::string_view name) {
  std::vector<uint64_t> numbers;
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with(name)) continue;
    for (const std::string_view word : split(line, ' ')) {
      if (const auto number = parse_unsigned(word)) numbers.push_back(*number);
    }
  }
  return numbers;
}

struct Ticks {
  uint64_t busy;
  uint64_t idle;
};

Ticks read_ticks() {
  enum { kUser, kNice, kSystem, kIdle, kWaiting, kInterrupts, kSoftInterrupts };
  const std::vector<uint64_t> all = figures(read_file("/proc/stat"), "cpu ");
  return {all.at(kUser) + all.at(kNice) + all.at(kSystem) + all.at(kInterrupts) + all.at(kSoftInterrupts),
          all.at(kIdle) + all.at(kWaiting)};
}

}  // namespace

Usage measure_usage() {
  const Ticks before = read_ticks();
  std::this_thread::sleep_for(kInterval);
  const Ticks after = read_ticks();
  const uint64_t busy = after.busy - before.busy;
  const uint64_t all = std::max<uint64_t>(busy + after.idle - std::min(after.idle, before.idle), 1);

  const std::string memory = read_file("/proc/meminfo");
  const auto bytes = [&](std::string_view name) { return figures(memory, name).at(0) * kKiB; };
  struct statvfs disk {};
  if (::statvfs("/", &disk) != 0) fail_errno("measuring the disk");
  return {.cpus = std::thread::hardware_concurrency(),
          .busy_permille = static_cast<uint32_t>(1000 * busy / all),
          .memory_bytes = bytes("MemTotal:"),
          .memory_used_bytes = bytes("MemTotal:") - bytes("MemAvailable:"),
          .memory_cache_bytes = bytes("Cached:"),
          .disk_bytes = disk.f_blocks * disk.f_frsize,
          .disk_used_bytes = (disk.f_blocks - disk.f_bfree) * disk.f_frsize};
}

}  // namespace aenv::guest
