#include "vm/ops/start.h"

#include <set>

#include "base/id_prefix.h"
#include "base/text.h"
#include "base/timeline.h"
#include "base/units.h"
#include "image/lazy/start.h"
#include "vm/ops/boot_cache.h"
#include "vm/ops/hooks.h"
#include "vm/ops/pool_record.h"
#include "vm/ops/removal.h"
#include "vm/ops/snapshot.h"
#include "vm/supervisor/vm_network.h"
#include "vm/ops/volume_use.h"
#include "vmm/machine_check.h"

namespace aenv::vm {
namespace {

void check_shape(const store::Store& store, const Shape& shape, const store::Machine& machine,
                 std::string_view label) {
  const auto refuse = [&](std::string_view has, std::string_view asked) {
    fail(ErrorKind::kUsage, "{} has {}, not {}; add --cold to boot its disk in a new machine", label, has,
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

// One call of start_vms.
class Start {
 public:
  Start(const store::Store& store, const store::Settings& settings, const StartOptions& options,
        Progress& progress)
      : store_(store),
        settings_(settings),
        options_(options),
        progress_(progress),
        host_(store, settings),
        plan_(LaunchPlan::from(settings)),
        workspace_(store) {}

  NewVms from(const store::Entry& entry);
  NewVms from(const VmId& id) { return fork(load_vm(store_, id), nullptr); }
  NewVms from(const CapturedVm& vm) { return fork(vm.record, &vm); }
  Digest pool_key_of(const store::Entry& entry) {
    only_planning_ = true;
    from(entry);
    return pool_key_;
  }

 private:
  NewVms fork(VmRecord parent, const CapturedVm* captured);
  // The flag, else the setting, else the fallback.
  template <typename T, typename Parse>
  T choose(const std::optional<T>& flag, std::string_view key, Parse&& parse, const T& fallback) const {
    const auto setting = flag ? std::nullopt : settings_.find(key);
    return flag ? *flag : setting ? setting->as(parse) : fallback;
  }
  void plan_restore(store::Machine& machine, std::string_view label);
  NewVms boot(Checkpoint checkpoint, bool through_cache);
  NewVms boot_on(const vmm::Platform& platform, const kernel::Kernel& kernel, Checkpoint checkpoint,
                 bool through_cache);
  void use_cached_memory(const store::RecordId& owner, const Checkpoint& checkpoint);
  void check_disks(const Checkpoint& checkpoint) const;
  [[nodiscard]] std::string name_of(uint32_t number) const;
  void free_names_and_volumes() const;
  NewVms restore(const Checkpoint& checkpoint);
  NewVms launch(Checkpoint checkpoint);

  const store::Store& store_;
  const store::Settings& settings_;
  const StartOptions& options_;
  Progress& progress_;
  const vmm::Host host_;
  LaunchPlan plan_;
  store::Workspace workspace_;
  store::RecordId source_;
  vmm::DiskLimits limits_;
  store::Labels labels_ = options_.labels;
  bool may_use_pool_ = false;
  bool only_planning_ = false;
  Digest pool_key_;
  std::optional<NetworkChoice> parent_network_;
  vmm::Isolation parent_isolation_;
  bool parent_is_virtualized_ = false;  // as opposed to emulated
};

NewVms Start::from(const store::Entry& entry) {
  source_ = entry.id;
  may_use_pool_ = options_.pool.empty() && !options_.cold && !options_.disk_size_bytes &&
                  options_.drives.empty() && options_.volumes.empty();
  if (const auto& guest = entry.record.guest)
    with_context("snapshot " + entry.id.short_hex(), [&] { vmm::check_drives(guest->drives); });
  Checkpoint checkpoint = Checkpoint::of(entry);
  check_disks(checkpoint);
  lazy::announce_start(store_, entry.id, entry.record, options_.cold);
  if (options_.cold) checkpoint.forget_guest();
  workspace_.lease({&entry.id, 1});
  lease(workspace_, checkpoint);
  if (checkpoint.needs_boot()) return boot(std::move(checkpoint), !options_.cold);
  plan_restore(checkpoint.machine, "snapshot " + entry.id.short_hex());
  use_cached_memory(entry.id, checkpoint);
  return restore(checkpoint);
}

NewVms Start::fork(VmRecord parent, const CapturedVm* captured) {
  source_ = parent.source;
  limits_ = parent.limits;
  parent_network_ = parent.network;
  parent_isolation_ = parent.isolation;
  parent_is_virtualized_ = parent.checkpoint.machine.accel != "tcg";
  labels_.merge(parent.labels);
  if (has_ended(parent)) throw not_running(parent);
  check_disks(parent.checkpoint);
  if (!options_.cold) {
    plan_restore(parent.checkpoint.machine, "VM " + parent.label());
    lazy::announce_resume(store_, parent.source);
  }
  progress_.begin("capturing", 0, Progress::Unit::kItems);
  Checkpoint checkpoint = captured != nullptr ? captured->checkpoint
                                              : capture_vm(workspace_, parent.id, options_.cold).checkpoint;
  const Path owner = captured != nullptr ? captured->workspace_folder : workspace_.folder();
  if (captured != nullptr) LayerPlace(store_, workspace_.folder()).link_from({store_, owner}, checkpoint);
  if (options_.cold) {
    checkpoint.forget_guest();
    return boot(std::move(checkpoint), false);
  }
  checkpoint.machine = parent.checkpoint.machine;
  plan_.flat_memory = owner / "memory";
  return restore(checkpoint);
}

void Start::plan_restore(store::Machine& machine, std::string_view label) {
  check_shape(store_, options_.shape, machine, label);
  try {
    const vmm::Platform platform = host_.match(machine);
    plan_.program = platform.program.path;
    machine = platform.machine;
  } catch (const Error& error) {
    fail(error.kind(), "{} cannot be restored here: {}; add --cold to boot its disk instead", label,
         error.what());
  }
}

NewVms Start::boot(Checkpoint checkpoint, bool through_cache) {
  // A cold boot of a snapshot's disk keeps the machine's size.
  Shape shape = options_.shape;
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
  if (parent_is_virtualized_ && platform.machine.accel == "tcg" && preference.accel.empty()) {
    fail(
        ErrorKind::kFailed,
        "the fork would be emulated, which isolates less than its parent: {}; add --accel tcg to accept that",
        host_.why_kvm_unavailable().value_or("KVM is not usable"));
  }
  const std::string& name = shape.kernel || platform.kernel.empty() ? kernel_name : platform.kernel;
  try {
    return boot_on(platform, name.empty() ? kernel::find(store_) : kernel::find(store_, name),
                   std::move(checkpoint), through_cache);
  } catch (const Error& error) {
    // The fault may be this guest's, or may pass, so only the user can choose a platform that isolates less.
    const std::string remedy = vmm::how_to_boot_otherwise(platform.machine);
    if (!is_guest_failure(error) || remedy.empty()) throw;
    throw with_remedy(error, remedy);
  }
}

NewVms Start::boot_on(const vmm::Platform& platform, const kernel::Kernel& kernel, Checkpoint checkpoint,
                      bool through_cache) {
  plan_.program = platform.program.path;
  plan_.kernel = kernel.image;
  plan_.modules = kernel.modules;
  checkpoint.machine = platform.machine;
  checkpoint.machine.kernel_version = kernel.version;
  if (!through_cache) return launch(checkpoint);
  const CachedBoot cache(workspace_, checkpoint, kernel);
  // One from an earlier command may be damaged, or from a host that differs in a way that we do not know.
  for (std::optional<Checkpoint> earlier = cache.find();; earlier.reset()) {
    const Checkpoint booted = earlier ? *earlier : cache.find_or_make(plan_, progress_);
    use_cached_memory(booted.parent, booted);
    step_done("finding or making the cached boot");
    try {
      return launch(booted);
    } catch (const Error& error) {
      if (!is_guest_failure(error) && error.kind() != ErrorKind::kDamaged) throw;
      cache.discard(booted);
      remove_tree(plan_.flat_memory);
      if (!earlier) throw;
    }
  }
}

NewVms Start::restore(const Checkpoint& checkpoint) try {
  return launch(checkpoint);
} catch (const Error& error) {
  if (!is_guest_failure(error)) throw;
  throw with_remedy(error, "add --cold to boot its disk instead");
}

void Start::use_cached_memory(const store::RecordId& owner, const Checkpoint& checkpoint) {
  if (checkpoint.memory.empty())
    fail(ErrorKind::kDamaged, "snapshot {} has no memory layer", owner.short_hex());
  plan_.flat_memory = store_.derived_from(owner) / ("memory-" + checkpoint.memory.back().digest->short_hex());
  plan_.flat_memory_is_cached = true;
}

void Start::check_disks(const Checkpoint& checkpoint) const {
  const uint64_t size_bytes = checkpoint.disks.front().size_bytes;
  if (options_.disk_size_bytes.value_or(size_bytes) < size_bytes) {
    fail(ErrorKind::kUsage, "the disk is {}, and cannot shrink to {}; pull the image with a smaller --size",
         format_size(size_bytes), format_size(*options_.disk_size_bytes));
  }
  if (checkpoint.disks.size() + options_.drives.size() + options_.volumes.size() > vmm::kDiskSlots) {
    fail(ErrorKind::kUsage, "a VM takes at most {} drives and volumes", vmm::kDiskSlots - 1);
  }
  std::set<std::string> taken;
  for (const DiskState& disk : checkpoint.disks) taken.insert(disk.mount_path);
  const auto take = [&](const std::string& path) {
    if (!taken.insert(path).second) fail(ErrorKind::kUsage, "{} already has a disk", path);
    for (const DiskState& disk : checkpoint.disks) {
      if (disk.mount_path.starts_with(path + "/"))
        fail(ErrorKind::kUsage, "a disk at {} would hide the one at {}", path, disk.mount_path);
    }
  };
  for (const DriveRequest& drive : options_.drives) take(drive.mount_path);
  for (const MountRequest& volume : options_.volumes) {
    take(volume.mount_path);
    if (!store::volume_exists(store_, volume.source)) throw store::no_such_volume(volume.source);
    check_one_writer(volume, options_.count);
  }
}

std::string Start::name_of(uint32_t number) const {
  return options_.count > 1 && !options_.name.empty() ? fmt::format("{}-{}", options_.name, number)
                                                      : options_.name;
}

// An earlier job's VM must not stand in the way once its command has died or its time has run out.
void Start::free_names_and_volumes() const {
  for (uint32_t number = 1; number <= options_.count && !options_.name.empty(); ++number) {
    try {
      if (const auto owner = try_resolve_vm(store_, name_of(number)))
        remove_if_unwanted(store_, *owner, progress_);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUsage) throw;  // the name is also the start of several IDs
    }
  }
  std::set<std::string> volumes;
  for (const MountRequest& volume : options_.volumes) volumes.insert(volume.source);
  remove_unwanted_users(store_, volumes, progress_);
}

NewVms Start::launch(Checkpoint checkpoint) {
  LaunchPlan plan = plan_;
  plan.new_drives = options_.drives.size() + options_.volumes.size() +
                    (checkpoint.needs_boot() ? checkpoint.disks.size() - 1 : 0);
  uint64_t& root_bytes = checkpoint.disks.front().size_bytes;
  plan.grow_root = options_.disk_size_bytes > root_bytes;
  if (plan.grow_root) root_bytes = *options_.disk_size_bytes;
  for (const DriveRequest& drive : options_.drives) {
    DiskState disk = Checkpoint::of(drive.source).disks.front();
    workspace_.lease_layers(drive.source.record.disk);
    checkpoint.disks.push_back({drive.mount_path, drive.read_only, disk.size_bytes, std::move(disk.layers)});
  }
  const NetworkChoice network = choose_network(settings_, options_.network, parent_network_, checkpoint);
  free_names_and_volumes();
  const VolumeClaim volumes(workspace_, options_.volumes, checkpoint);
  Lifetime lifetime;
  lifetime.apply(options_.lifetime);
  std::vector<VmRecord> records;
  for (uint32_t number = 1; number <= options_.count; ++number) {
    records.push_back({.id = VmId::random(),
                       .name = name_of(number),
                       .created = timestamp_now(),
                       .source = source_,
                       .limits = {options_.disk_iops.value_or(limits_.iops),
                                  options_.disk_bytes_per_second.value_or(limits_.bytes_per_second)},
                       .network = network,
                       .isolation = parent_isolation_,
                       .labels = labels_,
                       .lifetime = lifetime,
                       .volumes = volumes.uses(),
                       .pool = options_.pool,
                       .checkpoint = checkpoint});
  }
  step_done("planning");
  NewVms vms(store_);
  if (only_planning_) {
    pool_key_ = pool_key(records.front(), plan);
    return vms;
  }
  if (may_use_pool_) records = take_from_pools(store_, std::move(records), plan, vms);
  if (records.size() < options_.count) step_done("taking clones from the pool");
  if (!records.empty()) vms.start(workspace_, records, plan, progress_);
  return vms;
}

}  // namespace

uint32_t parse_cpus(std::string_view text) {
  return static_cast<uint32_t>(parse_count(text, 1, vmm::kMaxCpus));
}

uint64_t parse_memory(std::string_view text) {
  const uint64_t size = parse_size(text);
  if (size < vmm::kMinMemoryBytes || size > vmm::kMaxMemoryBytes) {
    fail(ErrorKind::kUsage, "'{}' is {}; a guest needs from 128M to 1T of memory", text, format_size(size));
  }
  return round_up(size, 2 * kMiB);
}

DriveRequest parse_drive(const store::Store& store, std::string_view text) {
  const MountRequest mount = parse_mount(text, "REF:PATH[:ro]");
  return {store::resolve(store, mount.source), mount.mount_path, mount.read_only};
}

Error no_such_source(std::string_view word) {
  return {ErrorKind::kNotFound,
          fmt::format("no VM, image or snapshot '{}'; `aenv-vm ls` and `aenv-store ls` list them{}", word,
                      id_prefix_hint(word))};
}

Source resolve_source(const store::Store& store, std::string_view word) {
  const auto vm = try_resolve_vm(store, word);
  const auto record = store::try_resolve(store, word);
  if (vm && record) {
    fail(ErrorKind::kUsage, "'{}' is ambiguous: VM {}, or image or snapshot {}; give the ID", word,
         vm->text(), record->short_hex());
  }
  if (vm) return *vm;
  if (!record) throw no_such_source(word);
  return store::resolve(store, word);
}

NewVms start_vms(const store::Store& store, const store::Settings& settings, const Source& source,
                 const StartOptions& options, Progress& progress) {
  if (!options.name.empty()) store::check_name(options.name);
  Start start(store, settings, options, progress);
  NewVms vms = std::visit([&](const auto& origin) { return start.from(origin); }, source);
  warn_if_offline(store, vms.ids(), progress);
  if (options.pool.empty()) {
    for (const VmId& id : vms.ids()) run_hooks(store, settings, id, HookEvent::kStart);
  }
  return vms;
}

Digest pool_key_of(const store::Store& store, const store::Settings& settings, const store::Entry& source,
                   const StartOptions& options, Progress& progress) {
  return Start(store, settings, options, progress).pool_key_of(source);
}

}  // namespace aenv::vm
