#pragma once

#include <vector>

#include "base/file.h"
#include "vmm/driver/vmm.h"

namespace aenv::vm {

// Detects lost writes, for a VMM that writes to block devices through the host's page cache. Its guest hears
// that a write is done before the device has it. If the device then refuses, the kernel forgets the write,
// and one flush fails.
class WritebackWatch {
 public:
  // Construct the watch before the VMM opens the disks.
  explicit WritebackWatch(const std::vector<vmm::Disk>& disks);

  // Polls readable when `failure` should be called. -1 if no disk is a block device.
  [[nodiscard]] int fd() const { return timer_.get(); }
  // Never waits. Each loss is reported once.
  [[nodiscard]] std::optional<std::string> failure() const;

 private:
  std::vector<UniqueFd> devices_;
  UniqueFd timer_;
};

}  // namespace aenv::vm
