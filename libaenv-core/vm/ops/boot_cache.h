#pragma once

#include "base/progress.h"
#include "image/kernel/kernel.h"
#include "vm/model/checkpoint.h"
#include "vm/model/launch_plan.h"
#include "vm/model/record.h"
#include "vm/ops/recipe_run.h"

namespace aenv::vm {

// What a cached boot's recipe runs under, which is what the start that needs the boot gives its own VMs.
struct RecipeSetting {
  NetworkChoice network;
  bool resets_policy = false;  // the checkpoint's network limits do not apply
  vmm::Isolation isolation;
  RecipeTimeout timeout;
  bool grows_root = false;  // the root's filesystem may be smaller than its disk
};

// The boot of one image on the machine that `image` names, after which its recipe, if it has one, has run.
// The image is booted only once for each combination of machine, guest kernel, agent and VMM. Unless the
// guest is emulated, the host's processor and kernel are part of that combination too. So are the recipe and
// the network that it runs with.
class CachedBoot {
 public:
  CachedBoot(store::Workspace& workspace, Checkpoint image, const kernel::Kernel& kernel,
             RecipeSetting setting);

  // Returns the checkpoint of the booted image, leased by the workspace, or nothing if no usable boot is
  // cached.
  [[nodiscard]] std::optional<Checkpoint> find() const;
  // Like `find`, but boots the image if need be. Concurrent callers wait for one boot, and all get its
  // error if its recipe fails.
  [[nodiscard]] Checkpoint find_or_make(const LaunchPlan& plan, Progress& progress) const;
  // Throws away a boot that did not restore, unless another caller has already replaced it.
  void discard(const Checkpoint& failed) const;

 private:
  // Prevents concurrent starts from each booting the image, and `discard` from deleting a boot just made.
  [[nodiscard]] FileLock lock() const;
  [[nodiscard]] bool has_recipe() const { return image_.recipe && !image_.recipe->runs_nothing(); }
  [[nodiscard]] VmRecord new_record() const;
  [[nodiscard]] Digest key(const kernel::Kernel& kernel) const;
  [[nodiscard]] Checkpoint from_record(const store::Record& record) const;
  [[nodiscard]] Checkpoint boot(LaunchPlan plan, Progress& progress) const;
  void run_recipe(const VmId& id, Progress& progress) const;
  [[nodiscard]] Path failure_file() const { return Path(file_).replace_extension(".failure"); }

  store::Workspace& workspace_;
  Checkpoint image_;
  RecipeSetting setting_;
  Path file_;
};

}  // namespace aenv::vm
