#pragma once

#include <map>
#include <mutex>

#include "service/vm_service.h"
#include "vm/ops/copy_sync.h"

namespace aenv::service {

// One --copy.
struct CopyRequest {
  Path host_path;
  Path guest_path;  // absolute and normal; with a slash at its end, a file goes into it
  guest::Exclusions exclusions;
};

// The host's files that new VMs are to have. One object serves all the starts of a command, from any thread.
// It lists each host path once, at the first start, so all the VMs get the same files.
//
// A folder becomes a disk if its guest path is new or empty, and no earlier copy goes to that path, above it
// or below it. Every other copy is sent to the running guest, in the order of the requests.
class HostCopies {
 public:
  // The files belong to `user`, or if that is empty to each VM's default user.
  HostCopies(std::vector<CopyRequest> requests, std::string user);

  // Called during a start on this host, once the checkpoint that the VMs will run is known. Returns at most
  // `free_slots` disks of role kCopy, whose layers are in the workspace's `layers` folder.
  std::vector<vm::DiskState> add_disks(store::Workspace& workspace, const vm::Checkpoint& checkpoint,
                                       size_t free_slots, Progress& progress);
  // Called after every start. Sends the VMs whatever is not on the disks that are mounted at `attached`.
  void deliver(VmService& service, const std::vector<vm::VmId>& ids, const std::vector<std::string>& attached,
               Progress& progress);

 private:
  struct Copy {
    CopyRequest request;
    Path mount_path;        // the guest path without a slash at its end
    bool is_apart = false;  // from every earlier copy
    std::unique_ptr<vm::HostTree> tree;
    // What each root disk gets, by the names of its layers and the user. The layers are in `workspace_`.
    std::map<std::string, std::optional<vm::DiskState>> disks;
  };

  void list_trees();
  std::optional<vm::DiskState> disk_for(Copy& copy, const vm::Checkpoint& checkpoint,
                                        const vm::LayerPlace& place);

  const std::string user_;
  // Keeps two starts from each listing a folder, or making its disk. It guards the members below.
  std::mutex mutex_;
  std::vector<Copy> copies_;
  std::optional<store::Workspace> workspace_;
};

}  // namespace aenv::service
