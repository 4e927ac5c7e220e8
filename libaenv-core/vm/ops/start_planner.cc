#include "vm/ops/start_planner.h"

#include "base/timeline.h"
#include "base/units.h"
#include "image/lazy/start.h"
#include "vm/ops/boot_cache.h"
#include "vm/ops/disk_layout.h"
#include "vm/ops/snapshot.h"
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

}  // namespace

void StartPlanner::from(const store::Entry& entry) {
  source_ = entry.id;
  if (const auto& guest = entry.record.guest)
    with_context("snapshot " + entry.id.short_hex(), [&] { vmm::check_drives(guest->drives); });
  Checkpoint checkpoint = Checkpoint::of(entry);
  check_disks(store_, spec_, batch_.count, checkpoint);
  if (!batch_.is_saved_service) lazy::announce_start(store_, entry.id, entry.record, spec_.cold);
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
  check_disks(store_, spec_, batch_.count, parent.checkpoint);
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
  attach_modules(workspace_, kernel, checkpoint);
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

void StartPlanner::launch(Checkpoint checkpoint) {
  make_records(workspace_, settings_, {spec_, batch_, source_, parent_network_, std::move(checkpoint), plan_},
               progress_, launch_);
}

}  // namespace aenv::vm
