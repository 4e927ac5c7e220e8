#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <vector>

#include "storage/block/endpoint.h"
#include "storage/block/ublk_device.h"

namespace aenv::block {

// The ublk devices of one daemon: those that serve exports, and a few spare devices that are prepared for
// future exports. Thread-safe.
class UblkServer : public std::enable_shared_from_this<UblkServer> {
 public:
  // Devices are marked with `owner`, which is the same for every daemon of one state directory.
  explicit UblkServer(uint64_t owner);

  // Serves a disk on a new device. The device gets the number that `location` names, if that number is free.
  std::unique_ptr<Endpoint> serve(std::shared_ptr<Disk> disk, const std::string& location);
  // Serves a disk on the device that the previous daemon left at `location`. Returns null if there is no such
  // device, or if the kernel cannot hand it over.
  std::unique_ptr<Endpoint> resume(std::shared_ptr<Disk> disk, const std::string& location);

  // Prepares devices in place of those that `serve` has taken.
  void refill();
  // Removes the devices marked with `owner` that this process does not serve.
  void remove_orphans(uint64_t owner);

 private:
  class DeviceEndpoint;
  using OwnedDevice = std::shared_ptr<ublk::Device>;

  OwnedDevice own(const ublk::DeviceInfo& info);
  OwnedDevice prepare(ublk::DeviceId id);

  const std::shared_ptr<const ublk::Control> control_ = std::make_shared<ublk::Control>();
  const uint64_t owner_;

  // Keeps remove_orphans, which takes it exclusively, from removing a device that was just added and is not
  // yet in `owned_`.
  std::shared_mutex adding_;
  // Keeps requests and the maintenance thread from changing `owned_` and `prepared_` at once.
  std::mutex mutex_;
  std::multiset<ublk::DeviceId> owned_;
  std::atomic<bool> refill_wanted_ = false;
  // Declared last, because destroying a device removes it from `owned_`.
  std::vector<OwnedDevice> prepared_;
};

}  // namespace aenv::block
