#pragma once

#include <functional>
#include <future>
#include <memory>

#include "storage/block/disk.h"
#include "storage/block/ublk_control.h"

namespace aenv::block::ublk {

struct QueueSetup {
  const Control* control;
  DeviceInfo device;
  int device_fd;
  uint16_t queue;
  int stop_event;  // ends the queue without telling the kernel
  // Returns the disk to serve. It is called at the first request, which comes only once the device has been
  // started.
  std::function<std::shared_ptr<Disk>()> disk;
};

// Serves one queue on the calling thread, until the device is stopped. The kernel binds the queue to that
// thread. `ready` is fulfilled once the queue has asked for requests, or gets the exception if that fails.
void serve_queue(const QueueSetup& setup, std::promise<void> ready);

}  // namespace aenv::block::ublk
