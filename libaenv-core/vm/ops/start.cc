#include "vm/ops/start.h"

#include <set>

#include "base/text.h"
#include "base/timeline.h"
#include "base/units.h"
#include "image/lazy/start.h"
#include "vm/ops/boot_cache.h"
#include "vm/ops/hooks.h"
#include "vm/ops/network_control.h"
#include "vm/ops/pool_record.h"
#include "vm/ops/removal.h"
#include "vm/ops/snapshot.h"
#include "vm/ops/volume_use.h"
#include "vmm/host/host.h"
#include "vmm/host/machine_check.h"

namespace aenv::vm {
namespace {

void check_shape(const store::Store& store, const Shape& shape, const store::Machine& machine,
                 std::string_view label) {
  const auto refuse = [&](std::string_view has, std::string_view asked) {
    fail(ErrorCode::kUsage, "{} has {}, not {}; add --cold to boot its disk in a new machine", label, has,
         asked);
  };
  if (shape.cpus && shape.cpus != machine.cpus) {
    refuse(fmt::format("{} CPU{}", machine.cpus, machine.cpus == 1 ? "" : "s"), std::to_string(*shape.cpus));
  }
  if (shape.memory_bytes && shape.memory_bytes != machine.memory_bytes) {
    refuse(format_size(machine.memory_bytes) + " of memory", format_size(*shape.memory_bytes));
  }
  if (!shape.vmm.value_or("").empty() && shape.vmm != machine.vmm)
    refuse("the VMM " + machine.vmm, *shape.vmm);
  if (!shape.accel.value_or("").empty() && shape.accel != machine.accel)
    refuse("the accelerator " + machine.accel, *shape.accel);
  if (shape.kernel) {
    const std::string version = kernel::find(store, *shape.kernel).version;
    if (version != machine.kernel_version) refuse("the kernel " + machine.kernel_version, version);
  }
}

// Turns a source and a spec into the records of new VMs and a LaunchPlan: it chooses the machine, captures a
// parent or finds a cached boot, and claims the volumes. It hands the result to `launch` while it still holds
// the leases on the layers and the locks on the volumes.
class StartPlanner {
 public:
  // The function is called a second time if a cached boot does not restore, and has been made anew.
  using LaunchFunction =
      std::function<void(const store::Workspace&, std::vector<VmRecord>, const LaunchPlan&)>;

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
        workspace_(store) {}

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
  void plan_restore(store::Machine& machine, std::string_view label);
  void boot(Checkpoint checkpoint, bool through_cache);
  void boot_on(const vmm::Platform& platform, const kernel::Kernel& kernel, Checkpoint checkpoint,
               bool through_cache);
  void use_cached_memory(const store::RecordId& owner, const Checkpoint& checkpoint);
  void check_disks(const Checkpoint& checkpoint) const;
  void free_names_and_volumes() const;
  void restore(const Checkpoint& checkpoint);
  void launch(Checkpoint checkpoint);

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
};

void StartPlanner::from(const store::Entry& entry) {
  source_ = entry.id;
  if (const auto& guest = entry.record.guest)
    with_context("snapshot " + entry.id.short_hex(), [&] { vmm::check_drives(guest->drives); });
  Checkpoint checkpoint = Checkpoint::of(entry);
  check_disks(checkpoint);
  lazy::announce_start(store_, entry.id, entry.record, spec_.cold);
  if (spec_.cold) checkpoint.forget_guest();
  workspace_.lease({&entry.id, 1});
  lease(workspace_, checkpoint);
  if (checkpoint.needs_boot()) return boot(std::move(checkpoint), !spec_.cold);
  plan_restore(checkpoint.machine, "snapshot " + entry.id.short_hex());
  use_cached_memory(entry.id, checkpoint);
  return restore(checkpoint);
}

void StartPlanner::fork(VmRecord parent, const VmSpec& inheritable, const CapturedVm* captured) {
  source_ = parent.source;
  spec_ = inherit(std::move(spec_), inheritable);
  parent_network_ = parent.network;
  if (has_ended(parent)) throw not_running(parent);
  check_disks(parent.checkpoint);
  if (!spec_.cold) {
    plan_restore(parent.checkpoint.machine, "VM " + parent.label());
    lazy::announce_resume(store_, parent.source);
  }
  progress_.begin("capturing", 0, Progress::Unit::kItems);
  Checkpoint checkpoint =
      captured != nullptr ? captured->checkpoint : capture_vm(workspace_, parent.id, spec_.cold);
  const Path owner = captured != nullptr ? captured->workspace_folder : workspace_.folder();
  if (captured != nullptr) LayerPlace(store_, workspace_.folder()).link_from({store_, owner}, checkpoint);
  if (spec_.cold) {
    checkpoint.forget_guest();
    return boot(std::move(checkpoint), false);
  }
  checkpoint.machine = parent.checkpoint.machine;
  plan_.flat_memory = owner / "memory";
  return restore(checkpoint);
}

void StartPlanner::plan_restore(store::Machine& machine, std::string_view label) {
  check_shape(store_, spec_.shape, machine, label);
  try {
    const vmm::Platform platform = host_.match(machine);
    plan_.program = platform.program.path;
    machine = platform.machine;
  } catch (const Error& error) {
    fail(error.code(), "{} cannot be restored here: {}; add --cold to boot its disk instead", label,
         error.what());
  }
}

void StartPlanner::boot(Checkpoint checkpoint, bool through_cache) {
  // A cold boot of a snapshot's disk keeps the machine's size.
  Shape shape = spec_.shape;
  if (checkpoint.machine.cpus != 0) {
    shape.cpus = shape.cpus.value_or(checkpoint.machine.cpus);
    shape.memory_bytes = shape.memory_bytes.value_or(checkpoint.machine.memory_bytes);
  }
  const uint32_t cpus = choose(shape.cpus, "cpus", parse_cpus, kDefaultCpus);
  const uint64_t memory_bytes = choose(shape.memory_bytes, "memory", parse_memory, kDefaultMemoryBytes);
  const vmm::Preference usual = vmm::Preference::from(settings_);
  const vmm::Preference preference{shape.vmm.value_or(usual.vmm), shape.accel.value_or(usual.accel),
                                   why_disk_files_unavailable()};
  const std::string kernel_name =
      choose(shape.kernel, "kernel", [](const std::string& name) { return name; }, {});
  const vmm::Platform platform = host_.choose(preference, cpus, memory_bytes);
  if (spec_.virtualized && vmm::is_emulated(platform.machine) && preference.accel.empty()) {
    fail(ErrorCode::kFailed,
         "the fork would be emulated, which isolates less than its parent: {}; add --accel {} to accept that",
         host_.why_kvm_unavailable().value_or("KVM is not usable"), vmm::emulator().name);
  }
  const std::string& name = shape.kernel || platform.kernel.empty() ? kernel_name : platform.kernel;
  try {
    return boot_on(platform, name.empty() ? kernel::find(store_) : kernel::find(store_, name),
                   std::move(checkpoint), through_cache);
  } catch (const Error& error) {
    // Do not fall back automatically: the fault may be temporary, or peculiar to this guest, and only the
    // user may choose a platform that isolates less.
    const std::string remedy = vmm::how_to_boot_otherwise(platform.machine);
    if (!is_guest_failure(error) || remedy.empty()) throw;
    throw error.with_remedy(remedy);
  }
}

void StartPlanner::boot_on(const vmm::Platform& platform, const kernel::Kernel& kernel, Checkpoint checkpoint,
                           bool through_cache) {
  plan_.program = platform.program.path;
  plan_.kernel = kernel.image;
  plan_.modules = kernel.modules;
  checkpoint.machine = platform.machine;
  checkpoint.machine.kernel_version = kernel.version;
  if (!through_cache) return launch(checkpoint);
  const CachedBoot cache(workspace_, checkpoint, kernel);
  // A cached boot from an earlier command may be damaged, or from a host that differs in a way that we do not
  // detect. If such a boot fails to restore, boot the image anew, once.
  for (std::optional<Checkpoint> earlier = cache.find();; earlier.reset()) {
    const Checkpoint booted = earlier ? *earlier : cache.find_or_make(plan_, progress_);
    use_cached_memory(booted.parent, booted);
    step_done("finding or making the cached boot");
    try {
      return launch(booted);
    } catch (const Error& error) {
      if (!is_guest_failure(error) && error.code() != ErrorCode::kDamaged) throw;
      cache.discard(booted);
      remove_tree(plan_.flat_memory);
      if (!earlier) throw;
    }
  }
}

void StartPlanner::restore(const Checkpoint& checkpoint) try {
  return launch(checkpoint);
} catch (const Error& error) {
  if (!is_guest_failure(error)) throw;
  throw error.with_remedy("add --cold to boot its disk instead");
}

void StartPlanner::use_cached_memory(const store::RecordId& owner, const Checkpoint& checkpoint) {
  if (checkpoint.memory.empty())
    fail(ErrorCode::kDamaged, "snapshot {} has no memory layer", owner.short_hex());
  plan_.flat_memory = store_.derived_from(owner) / ("memory-" + checkpoint.memory.back().digest->short_hex());
  plan_.flat_memory_is_cached = true;
}

void StartPlanner::check_disks(const Checkpoint& checkpoint) const {
  const uint64_t size_bytes = checkpoint.disks.front().size_bytes;
  if (spec_.disk_size_bytes.value_or(size_bytes) < size_bytes) {
    fail(ErrorCode::kUsage, "the disk is {}, and cannot shrink to {}; pull the image with a smaller --size",
         format_size(size_bytes), format_size(*spec_.disk_size_bytes));
  }
  if (checkpoint.disks.size() + spec_.drives.size() + spec_.volumes.size() > vmm::kDiskSlots) {
    fail(ErrorCode::kUsage, "a VM takes at most {} drives and volumes", vmm::kDiskSlots - 1);
  }
  std::set<std::string> taken;
  for (const DiskState& disk : checkpoint.disks) taken.insert(disk.mount_path);
  const auto take = [&](const std::string& path) {
    if (!taken.insert(path).second) fail(ErrorCode::kUsage, "{} already has a disk", path);
    for (const DiskState& disk : checkpoint.disks) {
      if (disk.mount_path.starts_with(path + "/"))
        fail(ErrorCode::kUsage, "a disk at {} would hide the one at {}", path, disk.mount_path);
    }
  };
  for (const DriveRequest& drive : spec_.drives) take(drive.mount_path);
  for (const MountRequest& volume : spec_.volumes) {
    take(volume.mount_path);
    if (!store::volume_exists(store_, volume.source)) throw store::no_such_volume(volume.source);
    check_one_writer(volume, batch_.count);
  }
}

// Removes any VM that holds a name or a volume which this start needs, if the command that owned that VM has
// died or the VM's time has run out.
void StartPlanner::free_names_and_volumes() const {
  for (uint32_t index = 0; index < batch_.count && !spec_.name.empty(); ++index) {
    try {
      if (const auto owner = try_resolve_vm(store_, name_in_batch(spec_.name, index, batch_.count)))
        remove_if_unwanted(store_, *owner, progress_);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUsage) throw;  // the name is also the start of several IDs
    }
  }
  std::set<std::string> volumes;
  for (const MountRequest& volume : spec_.volumes) volumes.insert(volume.source);
  remove_unwanted_users(store_, volumes, progress_);
}

void StartPlanner::launch(Checkpoint checkpoint) {
  LaunchPlan plan = plan_;
  plan.new_drives = spec_.drives.size() + spec_.volumes.size() +
                    (checkpoint.needs_boot() ? checkpoint.disks.size() - 1 : 0);
  uint64_t& root_bytes = checkpoint.disks.front().size_bytes;
  plan.grow_root = spec_.disk_size_bytes > root_bytes;
  if (plan.grow_root) root_bytes = *spec_.disk_size_bytes;
  for (const DriveRequest& drive : spec_.drives) {
    DiskState disk = Checkpoint::of(drive.source).disks.front();
    workspace_.lease_layers(drive.source.record.disk);
    checkpoint.disks.push_back({drive.mount_path, drive.read_only, disk.size_bytes, std::move(disk.layers)});
  }
  const NetworkChoice network = choose_network(settings_, spec_.network, parent_network_, checkpoint);
  free_names_and_volumes();
  const VolumeClaim volumes(workspace_, spec_.volumes, checkpoint);
  Lifetime lifetime;
  lifetime.apply(spec_.lifetime);
  std::vector<VmRecord> records;
  for (uint32_t index = 0; index < batch_.count; ++index) {
    records.push_back(
        {.id = VmId::random(),
         .name = name_in_batch(spec_.name, index, batch_.count),
         .created = timestamp_now(),
         .source = source_,
         .kept = kept_fields_of(spec_),
         .network = network,
         .isolation = {spec_.strict_confinement ? vmm::Strictness::kStrict : vmm::Strictness::kOff},
         .labels = spec_.labels,
         .lifetime = lifetime,
         .volumes = volumes.uses(),
         .pool = batch_.pool,
         .checkpoint = checkpoint});
  }
  step_done("planning");
  launch_(workspace_, std::move(records), plan);
}

void write_profiles(const store::Store& store, const std::vector<VmId>& ids, const Profile& profile) try {
  for (const VmId& id : ids) write_profile({store, id}, profile, Durability::kCrash);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  fail(ErrorCode::kUsage, "the VM's timeout ran out as it started");
}

}  // namespace

CapturedVm CapturedVm::of(store::Workspace& workspace, const VmId& id, bool for_cold_boot) {
  const VmRecord record = load_vm(workspace.store(), id);
  return {record, spec_of(workspace.store(), record), capture_vm(workspace, id, for_cold_boot),
          workspace.folder()};
}

NewVms start_vms(const store::Store& store, const store::Settings& settings, const StartSource& source,
                 const VmSpec& spec, const Batch& batch, Progress& progress) {
  if (!spec.name.empty()) store::check_name(spec.name);
  const bool may_use_pool =
      std::holds_alternative<store::Entry>(source) && batch.pool.empty() && !bypasses_pools(spec);
  std::optional<NewVms> started;
  const auto launch = [&](const store::Workspace& workspace, std::vector<VmRecord> records,
                          const LaunchPlan& plan) {
    NewVms vms(store);
    if (may_use_pool) records = take_from_pools(store, std::move(records), plan, vms);
    if (records.size() < batch.count) step_done("taking clones from the pool");
    if (!records.empty()) vms.start(workspace, records, plan, progress);
    started.emplace(std::move(vms));
  };
  StartPlanner planner(store, settings, spec, batch, progress, launch);
  std::visit([&](const auto& origin) { planner.from(origin); }, source);
  const std::vector<VmId> ids = started.value().ids();
  if (const auto& profile = planner.spec().profile; profile || batch.needs_profile)
    write_profiles(store, ids, profile.value_or(Profile{.template_id = planner.source().hex()}));
  warn_if_offline(store, ids, progress);
  if (batch.pool.empty()) {
    for (const VmId& id : ids) run_hooks(store, settings, id, HookEvent::kStart);
  }
  return std::move(*started);
}

Digest pool_key_of(const store::Store& store, const store::Settings& settings, const store::Entry& source,
                   const VmSpec& spec, Progress& progress) {
  Digest key;
  const auto note_key = [&](const store::Workspace&, std::vector<VmRecord> records, const LaunchPlan& plan) {
    key = pool_key(std::move(records.front()), plan);
  };
  StartPlanner(store, settings, spec, {}, progress, note_key).from(source);
  return key;
}

}  // namespace aenv::vm
