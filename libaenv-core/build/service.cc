#include "build/service.h"

#include "base/text.h"
#include "base/version.h"
#include "build/key.h"
#include "build/network.h"
#include "image/kernel/kernel.h"
#include "vm/ops/recipe_run.h"
#include "vm/ops/snapshot.h"
#include "vmm/host/host.h"

namespace aenv::build {
namespace {

constexpr std::chrono::minutes kDefaultReadyTimeout{2};

// Adds to the key the kernel, agent, VMM and accelerator that a boot would use today, and the size and drives
// that the build asks for.
void add_machine(Key& key, const BuildState& state, const Plan& plan) {
  const vm::Shape& shape = plan.shape;
  const auto setting = [&](std::string_view name) {
    return state.settings.find(name).value_or(store::Setting()).value;
  };
  const vmm::Preference usual = vmm::Preference::from(state.settings);
  const vmm::Preference preference{shape.vmm.value_or(usual.vmm), shape.accel.value_or(usual.accel),
                                   vm::why_disk_files_unavailable()};
  const vmm::Platform platform = vmm::Host(state.store, state.settings).choose(preference, 1, kGiB);
  const std::string kernel_name =
      shape.kernel.value_or(platform.kernel.empty() ? setting("kernel") : platform.kernel);
  const kernel::Kernel kernel =
      kernel_name.empty() ? kernel::find(state.store) : kernel::find(state.store, kernel_name);
  key.add(kVersion, sha256_file(companion("aenv-guest")), kernel.id, platform.machine.vmm,
          platform.machine.vmm_version, platform.machine.accel, platform.machine.type,
          platform.machine.devices);
  key.add(shape.cpus.value_or(0), shape.cpus ? "" : setting("cpus"), shape.memory_bytes.value_or(0),
          shape.memory_bytes ? "" : setting("memory"), state.spec.machine.disk_size_bytes.value_or(0));
  for (const vm::DriveRequest& drive : plan.drives)
    key.add(drive.source.id, drive.mount_path, drive.read_only);
}

Digest key_of(const BuildState& state, const store::Entry& image, const Plan& plan, const Network& network,
              bool online) {
  Key key;
  key.add("template", image.id, to_json_text(plan.recipe));
  add_machine(key, state, plan);
  // A service that started without a network may lack what it would have downloaded, so the key includes the
  // network.
  key.add(network.digest(), online && !plan.recipe.runs_nothing());
  return key.finish();
}

// Whether this host can restore the snapshot. A CI cache may have brought it from a host with a different
// processor.
bool can_restore(const BuildState& state, const store::Entry& snapshot) try {
  std::ignore = vmm::Host(state.store, state.settings).match(snapshot.record.guest.value().machine);
  return true;
} catch (const Error&) {
  return false;
}

// Shows what the start command has printed so far, and then the output of the last failed check.
void show_output(BuildState& state, const vm::RecipeRun& run) {
  run.read_start_output([&](std::string_view bytes) { state.output.add(bytes); });
  state.output.flush();
  state.output.add(run.check_output());
  state.output.flush();
}

std::string title_of(const StartCommand& service, const store::Recipe& recipe) {
  if (recipe.start.empty()) return recipe.init.empty() ? "SNAPSHOT" : to_title("INIT " + recipe.init);
  return to_title("START " + service.start.value_or(join(recipe.start, " ")));
}

// The recipe as the template's record has it, with all that is needed to run it again.
store::Recipe completed(const Plan& plan, const store::Entry& image, store::NetworkUse network_use) {
  store::Recipe recipe = plan.recipe;
  recipe.network_use = network_use;
  recipe.base["/"] = image.record.disk.back().digest;
  for (const vm::DriveRequest& drive : plan.drives)
    recipe.base[drive.mount_path] = drive.source.record.disk.back().digest;
  return recipe;
}

}  // namespace

store::RecordId make_snapshot(BuildState& state, const store::Entry& image, const Plan& plan) {
  const store::Recipe& recipe = plan.recipe;
  const std::string title = title_of(state.spec.service, recipe);
  const Network network(state, state.spec.machine.network, image.record);
  const auto cached = state.cache.find_snapshot(
      key_of(state, image, plan, network, network.is_expected() && !state.network_failed));
  const bool usable = cached && can_restore(state, *cached);
  state.announce(title, usable);
  if (usable) return cached->id;

  vm::VmSpec options = state.boot_options(image);
  options.drives = plan.drives;
  vm::NewVms vms = vm::start_vms(state.store, state.settings, image, options, {}, state.progress);
  state.observer.vm_started(vms.ids().front());
  const vm::VmId vm = vms.ids().front();
  vm::RecipeRun run(state.store, vm, recipe,
                    {recipe.timeout.value_or(kDefaultReadyTimeout), "--ready-timeout"},
                    state.options.deadline);
  state.output.clear();
  try {
    run.run(state.progress);
  } catch (Error& error) {
    try {
      show_output(state, run);
      error = with_denials(error, vm::describe_denials(state.store, vm));
    } catch (const Error&) {
      // The guest itself may have failed, so its output is unavailable. The original error is reported.
    }
    if (state.options.keep_failed) vms.keep();
    if (run.has_reached_start()) error.add_context(title);
    state.observer.failed(
        {state.output.last_lines(), state.options.keep_failed ? std::optional(vm) : std::nullopt});
    throw;
  }
  show_output(state, run);
  const std::string denials = vm::describe_denials(state.store, vm);
  if (!denials.empty()) state.progress.warn(fmt::format("{}: it passed, but {}", title, denials));
  const bool online = vm::load_vm(state.store, vm).online;
  using enum store::NetworkUse;
  const bool used_network =
      online && !network.denies_all() && !recipe.runs_nothing() && run.has_used_network();
  const vm::SnapshotOptions snapshot{.recipe = completed(plan, image,
                                                         !used_network     ? kNone
                                                         : denials.empty() ? kAllowed
                                                                           : kPartlyDenied)};
  const store::RecordId id = vm::create_snapshot(state.workspace, vm, snapshot, state.progress).id;
  // So far only the VM's record has protected the snapshot from garbage collection, and the VM is about to be
  // removed.
  state.workspace.lease({&id, 1});
  // Compute the key again, since the boot may have shown that this host needs a fallback, such as no network.
  state.cache.save(key_of(state, image, plan, network, online), id);
  return id;
}

}  // namespace aenv::build
