#pragma once

#include <linux/ublk_cmd.h>

#include <functional>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "base/file.h"

struct io_uring_sqe;

// The commands of /dev/ublk-control.
namespace aenv::block::ublk {

// Features that are newer than the oldest kernel header that we build with.
constexpr uint64_t kUserCopy = 1 << 7;
constexpr uint64_t kUpdateSize = 1 << 10;
constexpr uint64_t kAutoBufferRegistration = 1 << 11;
constexpr uint64_t kNoPartitionScan = 1 << 18;

using DeviceId = uint32_t;
constexpr DeviceId kAnyDevice = UINT32_MAX;
using DeviceInfo = ublksrv_ctrl_dev_info;

Path block_path(DeviceId id);
Path character_path(DeviceId id);
// The inverse of block_path.
std::optional<DeviceId> device_at(std::string_view location);

// Calls `try_to_add`, which returns 0 or a negative errno, and retries a few times while no device slot is
// free.
void add_with_retries(const std::function<int()>& try_to_add);

// Sends commands to the kernel's ublk driver. It is thread-safe. When the kernel refuses a command, the error
// carries the kernel's errno.
class Control {
 public:
  Control();

  [[nodiscard]] bool offers(uint64_t features) const { return (features_ & features) == features; }
  // Makes `entry` a command for a device's queue.
  void prepare_queue_command(io_uring_sqe* entry, int device, uint32_t command,
                             const ublksrv_io_cmd& body) const;

  // Adds a device, and returns the number and features that the kernel gave it.
  [[nodiscard]] DeviceInfo add(const DeviceInfo& wanted) const;
  [[nodiscard]] std::optional<DeviceInfo> find(DeviceId id) const;
  [[nodiscard]] static std::vector<DeviceId> list();
  void start(DeviceId id, const ublk_params& parameters) const;
  void update_size(DeviceId id, uint64_t sectors) const;
  // Waits until the kernel has noticed that the last server is gone.
  void begin_recovery(DeviceId id) const;
  void end_recovery(DeviceId id) const;

  // `stop` and `remove` ignore failures. `stop` takes the block device away from its users.
  void stop(DeviceId id) const noexcept;
  // Deletes the device. Its number becomes free once nobody has the block device open.
  void remove(DeviceId id) const noexcept;

 private:
  // Returns the command's result: 0 or more, or a negative errno. `operation` must have been through
  // `encode`.
  [[nodiscard]] int send(uint32_t operation, const ublksrv_ctrl_cmd& body, Deadline deadline) const noexcept;
  void require(uint32_t command, const ublksrv_ctrl_cmd& body, std::string_view doing) const;
  [[nodiscard]] uint32_t encode(uint32_t command) const;

  UniqueFd fd_;
  bool modern_ =
      true;  // from Linux 6.5: commands are encoded as ioctl numbers, and features can be asked for
  uint64_t features_ = 0;
};

}  // namespace aenv::block::ublk
