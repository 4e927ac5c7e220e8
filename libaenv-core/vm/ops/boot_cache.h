#pragma once

#include "base/progress.h"
#include "image/kernel/kernel.h"
#include "vm/model/checkpoint.h"
#include "vm/model/launch_plan.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Runs a first command, so that the user's is not the one to bring the shell and the C library into the
// guest's cache, or their pages into the VMM.
void warm_up(const store::Store& store, const VmId& id);

// The boot of one image on the machine that `image` names. It is made only once for each machine, kernel,
// agent, VMM and, where guests run on them directly, host processor and kernel.
class CachedBoot {
 public:
  CachedBoot(store::Workspace& workspace, Checkpoint image, const kernel::Kernel& kernel);

  // The image just after it has booted, leased by the workspace. Empty if that has not been done.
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
