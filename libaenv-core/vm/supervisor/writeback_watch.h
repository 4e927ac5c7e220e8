#pragma once

#include <vector>

#include "base/file.h"
#include "vmm/driver/vmm.h"

namespace aenv::vm {

// Detects lost writes, for a VMM that writes to block devices through the host's page cache. Its guest hears
// that a write is done before the device has it. If the device then refuses, the kernel forgets the write,
// and reports the error to only one flush.
class WritebackWatch {
 public:
  // Construct the watch before the VMM opens the disks.
  explicit WritebackWatch(const std::vector<vmm::Disk>& disks);

  // Returns a descriptor that polls readable when `failure` should be called, or -1 if no disk is a block
  // device.
  [[nodiscard]] int fd() const { return timer_.get(); }
  // Returns a message if writes have been lost, without blocking. Each loss is reported once.
  [[nodiscard]] std::optional<std::string> failure() const;

 private:
  std::vector<UniqueFd> devices_;
  UniqueFd timer_;
};

}  // namespace aenv::vm
