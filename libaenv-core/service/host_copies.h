#pragma once

#include "service/vm_service.h"

namespace aenv::service {

// The host's files that new VMs are to have. One object serves all the starts of a command, from any thread.
class HostCopies {
 public:
  virtual ~HostCopies() = default;

  // Called during a start on this host, once the checkpoint that the VMs will run is known. Returns at most
  // `free_slots` disks of role kCopy, whose layers are leased by the workspace or are in its `layers` folder.
  virtual std::vector<vm::DiskState> add_disks(store::Workspace& workspace, const vm::Checkpoint& checkpoint,
                                               size_t free_slots, Progress& progress) = 0;
  // Called after every start. Sends the VMs whatever is not on the disks that are mounted at `attached`.
  virtual void deliver(VmService& service, const std::vector<vm::VmId>& ids,
                       const std::vector<std::string>& attached, Progress& progress) = 0;
};

}  // namespace aenv::service
