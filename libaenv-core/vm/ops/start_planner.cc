#include "vm/ops/start_planner.h"

#include "base/parallel.h"
#include "base/text.h"
#include "base/timeline.h"
#include "base/units.h"
#include "image/lazy/start.h"
#include "vm/ops/disk_layout.h"
#include "vm/ops/recipe_choice.h"
#include "vm/ops/snapshot.h"
#include "vmm/host/machine_check.h"

namespace aenv::vm {
namespace {

// How the machine differs from the one that is asked for, as in "1 CPU, not 2". Empty if it does not.
std::optional<std::string> describe_mismatch(const store::Store& store, const Shape& shape,
                                             const store::Machine& machine) {
  const auto differs = [](std::string_view has, std::string_view asked) {
    return fmt::format("{}, not {}", has, asked);
  };
  if (shape.cpus && shape.cpus != machine.cpus) {
    return differs(fmt::format("{} CPU{}", machine.cpus, machine.cpus == 1 ? "" : "s"),
                   std::to_string(*shape.cpus));
  }
  if (shape.memory_bytes && shape.memory_bytes != machine.memory_bytes)
    return differs(format_size(machine.memory_bytes) + " of memory", format_size(*shape.memory_bytes));
  if (!shape.vmm.value_or("").empty() && shape.vmm != machine.vmm)
    return differs("the VMM " + machine.vmm, *shape.vmm);
  if (!shape.accel.value_or("").empty() && shape.accel != machine.accel)
    return differs("the accelerator " + machine.accel, *shape.accel);
  if (shape.kernel) {
    const std::string version = kernel::find(store, *shape.kernel).version;
    if (version != machine.kernel_version) return differs("the kernel " + machine.kernel_version, version);
  }
  return std::nullopt;
}

// Returns nothing if this host cannot restore the machine. A fault that may pass is thrown, so that it never
// moves a template to a platform that isolates less.
std::optional<vmm::Platform> try_match(const vmm::Host& host, const store::Machine& machine) try {
  return host.match(machine);
} catch (const Error& error) {
  if (error.is_temporary() || error.error_number() != 0 || is_guest_failure(error) ||
      error.code() == ErrorCode::kDamaged)
    throw;
  return std::nullopt;
}

bool has_kernel(const store::Store& store, const std::string& version) try {
  return kernel::find(store, version).version == version;
} catch (const Error&) {
  return false;  // no kernel here has that version, or several do
}

}  // namespace

void StartPlanner::from(const store::Entry& entry) {
  source_ = entry.id;
  if (const auto& guest = entry.record.guest)
    with_context("snapshot " + entry.id.short_hex(), [&] { vmm::check_drives(guest->drives); });
  Checkpoint checkpoint = Checkpoint::of(entry);
  check_disks(store_, spec_, batch_.count, checkpoint);
  workspace_.lease({&entry.id, 1});
  lease(workspace_, checkpoint);
  std::optional<Checkpoint> before = before_recipe(checkpoint);
  // A VM goes on to hold more than its recipe made, so none of its snapshots is a template.
  if (checkpoint.recipe) checkpoint.recipe->base.clear();
  if (before && entry.record.guest && !spec_.cold && !batch_.is_saved_service)
    return start_template(entry, std::move(checkpoint), std::move(*before));
  if (!batch_.is_saved_service) lazy::announce_start(store_, entry.id, entry.record, spec_.cold);
  if (spec_.cold) checkpoint.forget_guest();
  if (checkpoint.needs_boot()) return boot(std::move(checkpoint), !spec_.cold);
  const std::string label = "snapshot " + entry.id.short_hex();
  check_recipe(checkpoint, label);
  plan_restore(checkpoint.machine, label);
  use_cached_memory(entry.id, checkpoint);
  return restore(checkpoint);
}

// The recipe of a checkpoint that is to boot: its own, with what this start changes.
std::optional<store::Recipe> StartPlanner::wanted_recipe(const Checkpoint& checkpoint) const {
  store::Recipe recipe = checkpoint.recipe.value_or(store::Recipe());
  if (!checkpoint.recipe) set_start(recipe, {}, checkpoint.defaults);
  choose_init(recipe, spec_.init);
  if (batch_.as_service && recipe.start.empty() && recipe.init.empty()) {
    use_image_service(recipe, checkpoint.defaults, checkpoint.oci_config);
    if (recipe.start.empty() && !checkpoint.recipe && checkpoint.machine.cpus == 0) {
      fail(ErrorCode::kUsage,
           "image {} has no ENTRYPOINT or CMD to start; make a template of it with aenv-build --start-cmd",
           source_.short_hex());
    }
  }
  if (batch_.as_service) set_variables(recipe.env, batch_.service_env);
  return checkpoint.recipe || !recipe.runs_nothing() ? std::optional(recipe) : std::nullopt;
}

// Refuses what only a boot could give a guest that has been running.
void StartPlanner::check_recipe(const Checkpoint& checkpoint, std::string_view label) const {
  const store::Recipe running = checkpoint.recipe.value_or(store::Recipe());
  store::Recipe wanted = running;
  choose_init(wanted, spec_.init);
  if (wanted.init != running.init) {
    fail(ErrorCode::kUsage, "{} runs {}; add --cold to boot its disk with {}", label,
         running.init.empty() ? "no init" : "the init " + printable(running.init.substr(0, 80)),
         wanted.init.empty() ? "none" : printable(wanted.init));
  }
  set_variables(wanted.env, batch_.service_env);
  if (wanted.env != running.env)
    fail(ErrorCode::kUsage, "{} is running already, so it takes no variables; give an image or a template",
         label);
}

void StartPlanner::start_template(const store::Entry& entry, Checkpoint checkpoint, Checkpoint before) {
  const std::string label = "template " + entry.id.short_hex();
  const std::optional<vmm::Platform> platform = try_match(host_, checkpoint.machine);
  if (platform && wanted_recipe(before) == before.recipe &&
      !describe_mismatch(store_, spec_.shape, checkpoint.machine)) {
    lazy::announce_start(store_, entry.id, entry.record, false);
    plan_.program = platform->program.path;
    checkpoint.machine = platform->machine;
    use_cached_memory(entry.id, checkpoint);
    try {
      return launch(checkpoint, launch_);
    } catch (const Error& error) {
      // A guest that is merely slow to answer would be slower still to boot.
      if (!is_guest_failure(error) || error.code() == ErrorCode::kNoAnswer) throw;
      progress_.warn(fmt::format("{} did not restore, so its recipe stands in: {}", label, error.what()));
      plan_ = LaunchPlan::from(settings_);
    }
  }
  lazy::announce_start(store_, entry.id, entry.record, true);
  if (platform) keep_platform(before.machine);
  remakes_template_ = true;
  with_context(label, [&] { boot(std::move(before), true); });
}

// A template that is only resized keeps its VMM, accelerator and kernel, as it does when it is restored.
void StartPlanner::keep_platform(const store::Machine& machine) {
  Shape& shape = spec_.shape;
  if (!shape.vmm.value_or("").empty() || !shape.accel.value_or("").empty()) return;
  shape.vmm = machine.vmm;
  shape.accel = machine.accel;
  if (!shape.kernel && has_kernel(store_, machine.kernel_version)) shape.kernel = machine.kernel_version;
}

RecipeSetting StartPlanner::recipe_setting(Checkpoint checkpoint) const {
  if (!checkpoint.recipe) return {};
  return {.network = choose_network(settings_, spec_.network, parent_network_, checkpoint),
          .resets_policy = spec_.network.reset,
          .isolation = {spec_.strict_confinement ? vmm::Strictness::kStrict : vmm::Strictness::kOff},
          .timeout = RecipeTimeout::for_start(settings_, *checkpoint.recipe),
          // A build with no step grows the disk only in the boot that it takes its snapshot of.
          .grows_root = remakes_template_};
}

void StartPlanner::fork(VmRecord parent, const VmSpec& inheritable, const CapturedVm* captured) {
  source_ = parent.source;
  spec_ = inherit(std::move(spec_), inheritable);
  if (!parent_network_) parent_network_ = parent.network;
  if (has_ended(parent)) throw not_running(parent);
  check_disks(store_, spec_, batch_.count, parent.checkpoint);
  if (!spec_.cold) {
    check_recipe(parent.checkpoint, "VM " + parent.label());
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
  if (const auto mismatch = describe_mismatch(store_, spec_.shape, machine))
    fail(ErrorCode::kUsage, "{} has {}; add --cold to boot its disk in a new machine", label, *mismatch);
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
  checkpoint.recipe = wanted_recipe(checkpoint);
  // A boot of a snapshot's disk keeps the machine's size.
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
  if (!through_cache) return launch_cold(std::move(checkpoint));
  const CachedBoot cache(workspace_, checkpoint, kernel, recipe_setting(checkpoint));
  // A cached boot from an earlier command may be damaged, or from a host that differs in a way that we do not
  // detect. If such a boot fails to restore, boot the image anew, once.
  for (std::optional<Checkpoint> earlier = cache.find();; earlier.reset()) {
    const Checkpoint booted = earlier ? *earlier : cache.find_or_make(plan_, progress_);
    use_cached_memory(booted.parent, booted);
    step_done("finding or making the cached boot");
    try {
      return launch(booted, launch_);
    } catch (const Error& error) {
      if (!is_guest_failure(error) && error.code() != ErrorCode::kDamaged) throw;
      cache.discard(booted);
      remove_tree(plan_.flat_memory);
      if (!earlier) throw;
    }
  }
}

void StartPlanner::restore(const Checkpoint& checkpoint) try {
  return launch(checkpoint, launch_);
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

void StartPlanner::launch_cold(Checkpoint checkpoint) {
  store::Recipe recipe = checkpoint.recipe.value_or(store::Recipe());
  // A service is of no use without its processes.
  if (!batch_.as_service) recipe = {.init = recipe.init, .timeout = recipe.timeout, .env = recipe.env};
  if (recipe.runs_nothing()) return launch(std::move(checkpoint), launch_);
  const RecipeTimeout timeout = RecipeTimeout::for_start(settings_, recipe);
  std::vector<VmId> ids;
  launch(std::move(checkpoint),
         [&](const store::Workspace& workspace, std::vector<VmRecord> records, const LaunchPlan& plan) {
           for (const VmRecord& record : records) ids.push_back(record.id);
           launch_(workspace, std::move(records), plan);
         });
  for_each_in_parallel(ids.size(), count_cpus(), [&](size_t index, const std::stop_token&) {
    RecipeRun(store_, ids[index], recipe, timeout).run_or_explain(progress_);
  });
  step_done("running the recipe");
}

void StartPlanner::launch(Checkpoint checkpoint, const LaunchFunction& launch_vms) {
  make_records(workspace_, settings_, {spec_, batch_, source_, parent_network_, std::move(checkpoint), plan_},
               progress_, launch_vms);
}

}  // namespace aenv::vm
