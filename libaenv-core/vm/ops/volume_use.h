#pragma once

#include "storage/store/volume.h"
#include "vm/model/mount_request.h"
#include "vm/model/record.h"

// How VMs use volumes. To its VM a volume is a drive like any other. What a VM writes to a volume is saved to
// the volume when the VM is removed. Until then that VM is the volume's only user, whether it is running,
// paused or has ended.
namespace aenv::vm {

struct VolumeUser {
  VmId vm;
  std::string label;
  VolumeUse use;
};
// The VMs that use each volume, by the volume's ID.
std::map<std::string, std::vector<VolumeUser>> find_volume_users(const store::Store& store);

// This lock prevents two starts from both finding a volume free, and a volume from being removed or copied as
// a VM takes it. While it is held exclusively the volume gains no user, and while it is held shared the
// volume gains no writer.
FileLock lock_volume(const store::Store& store, std::string_view name, LockMode mode);

// Holds the locks of the volumes that new VMs will use. It must live until those VMs are registered.
class VolumeClaim {
 public:
  // Adds the disks to the checkpoint. Throws kRetry if another VM's use of a volume conflicts with the
  // request.
  VolumeClaim(store::Workspace& workspace, const std::vector<MountRequest>& requests, Checkpoint& checkpoint);

  [[nodiscard]] const std::vector<VolumeUse>& uses() const { return uses_; }

 private:
  std::vector<FileLock> locks_;
  std::vector<VolumeUse> uses_;
};

// Gives each volume what this VM wrote to it. The VM is not running, and the caller holds its lock. This may
// be repeated after a failure or a crash.
void save_volumes(const store::Store& store, const VmRecord& record, Progress& progress);

}  // namespace aenv::vm
