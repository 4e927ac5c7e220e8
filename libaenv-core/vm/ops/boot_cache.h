#pragma once

#include "base/progress.h"
#include "image/kernel/kernel.h"
#include "vm/model/checkpoint.h"
#include "vm/model/launch_plan.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Runs a trivial command in the guest, so that the user's first command is faster: the shell and the C
// library are then in the guest's page cache, and their pages are mapped in the VMM.
void warm_up(const store::Store& store, const VmId& id);

// The boot of one image on the machine that `image` names. The image is booted only once for each combination
// of machine, guest kernel, agent and VMM. Unless the guest is emulated, the host's processor and kernel are
// part of that combination too.
class CachedBoot {
 public:
  CachedBoot(store::Workspace& workspace, Checkpoint image, const kernel::Kernel& kernel);

  // Returns the checkpoint of the booted image, leased by the workspace, or nothing if no usable boot is
  // cached.
  [[nodiscard]] std::optional<Checkpoint> find() const;
  // Like `find`, but boots the image if need be. Concurrent callers wait for one boot.
  [[nodiscard]] Checkpoint find_or_make(const LaunchPlan& plan, Progress& progress) const;
  // Throws away a boot that did not restore, unless another caller has already replaced it.
  void discard(const Checkpoint& failed) const;

 private:
  // Prevents concurrent starts from each booting the image, and `discard` from deleting a boot just made.
  [[nodiscard]] FileLock lock() const;

  store::Workspace& workspace_;
  Checkpoint image_;
  Path file_;
};

}  // namespace aenv::vm
