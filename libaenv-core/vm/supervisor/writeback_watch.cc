#include "vm/supervisor/writeback_watch.h"

#include <sys/timerfd.h>

#include "base/error.h"

namespace aenv::vm {
namespace {

constexpr timespec kInterval{.tv_sec = 1};

// Returns the device's pending writeback error, or 0. The kernel keeps one error for the whole device, and
// reports it once to each descriptor. The range lies past the device's end, so the call never waits for I/O.
int take_error(const UniqueFd& device) {
  constexpr off_t kPastTheEnd = off_t{1} << 62;
  return ::sync_file_range(device.get(), kPastTheEnd, 1, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 ? 0 : errno;
}

}  // namespace

WritebackWatch::WritebackWatch(const std::vector<vmm::Disk>& disks) {
  for (const vmm::Disk& disk : disks) {
    // Devices are reused, so an error may be left from the last user.
    if (std::filesystem::is_block_file(disk.path))
      take_error(devices_.emplace_back(open_file(disk.path, O_RDONLY)));
  }
  if (devices_.empty()) return;
  timer_ = checked_fd(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "making a timer");
  const itimerspec often{kInterval, kInterval};
  if (::timerfd_settime(timer_.get(), 0, &often, nullptr) != 0) fail_errno("setting a timer");
}

std::optional<std::string> WritebackWatch::failure() const {
  uint64_t ticks = 0;
  if (timer_ && ::read(timer_.get(), &ticks, sizeof ticks) < 0 && errno != EAGAIN)
    fail_errno("reading a timer");
  for (const UniqueFd& device : devices_) {
    // Whatever the cause was, the kernel calls it EIO.
    if (take_error(device) != 0)
      return "the host lost writes to its disk; see whether the host's own is full";
  }
  return std::nullopt;
}

}  // namespace aenv::vm
