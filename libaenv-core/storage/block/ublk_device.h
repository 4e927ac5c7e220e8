#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "storage/block/disk.h"
#include "storage/block/ublk_control.h"

namespace aenv::block::ublk {

// One device and the threads of its queues. Destroying this object removes the device from the kernel.
class Device {
 public:
  // Does the part of the setup that needs no disk. `info` describes a device that was just added, or that a
  // dead daemon left.
  Device(std::shared_ptr<const Control> control, const DeviceInfo& info);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // The settings with which to add a device for a daemon that marks its devices with `owner`.
  static DeviceInfo wanted(const Control& control, DeviceId id, uint64_t owner);

  [[nodiscard]] DeviceId id() const { return info_.dev_id; }
  [[nodiscard]] bool resizable() const { return (info_.flags & kUpdateSize) != 0; }
  // Whether the kernel has ended a queue.
  [[nodiscard]] bool ended() const { return ended_; }

  // Makes the block device, which is new to the kernel and so has no cached pages.
  void start(std::shared_ptr<Disk> disk);
  // Takes over the block device of the last daemon, and the requests that it left unanswered.
  void recover(std::shared_ptr<Disk> disk);

 private:
  void start_queues();
  void set_disk(std::shared_ptr<Disk> disk);
  void remove() noexcept;

  const std::shared_ptr<const Control> control_;
  const DeviceInfo info_;
  UniqueFd fd_;
  UniqueFd stop_event_;
  // Keeps the queues' threads, which may already be running, from reading `disk_` while it is being set.
  std::mutex mutex_;
  std::shared_ptr<Disk> disk_;
  std::atomic<bool> ended_ = false;
  std::vector<std::jthread> queues_;
};

}  // namespace aenv::block::ublk
