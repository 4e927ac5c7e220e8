#pragma once

#include "image/kernel/kernel.h"
#include "vm/ops/boot_cache.h"
#include "vm/ops/new_records.h"
#include "vmm/host/host.h"

namespace aenv::vm {

// Turns a source and a spec into the records of new VMs and a LaunchPlan: it chooses the machine, captures a
// parent or finds a cached boot, and claims the volumes. It hands the result to `launch` while it still holds
// the leases on the layers and the locks on the volumes.
//
//   An image           has a cached boot for each machine, and for each init or service that it is to run.
//   A template         is restored if its memory is what the start asks for and this host can restore it.
//                      Otherwise its recipe makes the memory again, as a cached boot.
//   Any other snapshot is restored or refused, as is a VM, since no recipe makes their memory.
//   With --cold        the disks boot as they are. Of the recipe only the init runs, except in a service.
class StartPlanner {
 public:
  // `launch` is called a second time if a cached boot does not restore, and has been made anew.
  StartPlanner(const store::Store& store, const store::Settings& settings, VmSpec spec, const Batch& batch,
               Progress& progress, LaunchFunction launch)
      : store_(store),
        settings_(settings),
        spec_(std::move(spec)),
        batch_(batch),
        progress_(progress),
        launch_(std::move(launch)),
        host_(store, settings),
        plan_(LaunchPlan::from(settings)),
        workspace_(store),
        parent_network_(batch.network) {}

  void from(const store::Entry& entry);
  void from(const VmId& id) {
    const VmRecord parent = load_vm(store_, id);
    fork(parent, spec_of(store_, parent), nullptr);
  }
  void from(const CapturedVm& vm) { fork(vm.record, vm.inheritable, &vm); }

  // The spec with what it has inherited, and the image or snapshot that the VMs began as.
  [[nodiscard]] const VmSpec& spec() const { return spec_; }
  [[nodiscard]] const store::RecordId& source() const { return source_; }

 private:
  void fork(VmRecord parent, const VmSpec& inheritable, const CapturedVm* captured);
  // Returns the flag's value if it was given, or else the setting `key` if it is set, or else `fallback`.
  template <typename T, typename Parse>
  T choose(const std::optional<T>& flag, std::string_view key, Parse&& parse, const T& fallback) const {
    const auto setting = flag ? std::nullopt : settings_.find(key);
    return flag ? *flag : setting ? setting->as(parse) : fallback;
  }
  [[nodiscard]] std::optional<store::Recipe> wanted_recipe(const Checkpoint& checkpoint) const;
  void check_recipe(const Checkpoint& checkpoint, std::string_view label) const;
  void start_template(const store::Entry& entry, Checkpoint checkpoint, Checkpoint before);
  void keep_platform(const store::Machine& machine);
  [[nodiscard]] RecipeSetting recipe_setting(Checkpoint checkpoint) const;
  void plan_restore(store::Machine& machine, std::string_view label);
  void boot(Checkpoint checkpoint, bool through_cache);
  void boot_on(const vmm::Platform& platform, const kernel::Kernel& kernel, Checkpoint checkpoint,
               bool through_cache);
  void use_cached_memory(const store::RecordId& owner, const Checkpoint& checkpoint);
  void restore(const Checkpoint& checkpoint);
  void launch_cold(Checkpoint checkpoint);
  void launch(Checkpoint checkpoint, const LaunchFunction& launch_vms);

  const store::Store& store_;
  const store::Settings& settings_;
  VmSpec spec_;
  const Batch& batch_;
  Progress& progress_;
  const LaunchFunction launch_;
  const vmm::Host host_;
  LaunchPlan plan_;
  store::Workspace workspace_;
  store::RecordId source_;
  std::optional<NetworkChoice> parent_network_;
  bool remakes_template_ = false;
};

}  // namespace aenv::vm
