#include "build/inheritance.h"

#include <algorithm>

#include "vm/ops/recipe_choice.h"
#include "vmm/host/machine_check.h"

namespace aenv::build {
namespace {

// The image or snapshot that the target begins from, through any earlier stages.
store::Entry& base_of_target(Plan& plan) {
  Stage* stage = &plan.stages.back();
  while (const auto* parent = std::get_if<StageIndex>(&stage->base))
    stage = &plan.stages.at(static_cast<size_t>(*parent));
  return std::get<store::Entry>(stage->base);
}

store::Recipe own_service(const StartCommand& service, const ImageSettings& settings) {
  std::vector<std::string> start;
  if (service.start_entrypoint) {
    start = vm::main_command(settings.defaults);
    if (start.empty()) fail(ErrorCode::kUsage, "there is no ENTRYPOINT or CMD to start");
  } else if (!service.start.value_or("").empty()) {
    start = settings.command_for(*service.start);
  }
  store::Recipe recipe;
  vm::set_start(recipe, std::move(start), settings.defaults);
  return recipe;
}

// The service keeps its user and folder, so that a later USER does not take root away from a daemon. It does
// get the build's variables, which are how images configure their services.
store::Recipe inherited_service(const store::Record& base, const ImageSettings& settings) {
  store::Recipe recipe = base.recipe.value();
  recipe.base.clear();
  recipe.network_use = store::NetworkUse::kNone;
  vm::set_variables(recipe.env, settings.defaults.env);
  // If the base started its ENTRYPOINT and CMD, the build starts whatever it has made of those two.
  const std::vector<std::string> main = vm::main_command(settings.defaults);
  if (!recipe.start.empty() && recipe.start == vm::main_command(base.defaults) && main != recipe.start)
    vm::set_start(recipe, main, settings.defaults);
  return recipe;
}

void choose_ready_check(store::Recipe& recipe, const StartCommand& service, const ImageSettings& settings) {
  if (!service.ready.empty() || service.ready_port) {
    recipe.ready = service.ready.empty() ? std::vector<std::string>() : settings.command_for(service.ready);
    recipe.attempt_timeout.reset();
    recipe.ready_ports.clear();
    if (service.ready_port) recipe.ready_ports.push_back(*service.ready_port);
    return;
  }
  // Only a check that came from a HEALTHCHECK has a timeout for each attempt. The build may have changed it.
  if (std::exchange(recipe.attempt_timeout, std::nullopt)) recipe.ready.clear();
  if (!recipe.start.empty() && !recipe.has_ready_check())
    vm::use_healthcheck(recipe, settings.to_oci_config());
}

void add_drives(std::vector<vm::DriveRequest>& drives, const vm::Checkpoint& base) {
  for (const vm::DiskState& disk : std::span(base.disks).subspan(1)) {
    if (disk.role != store::DiskRole::kDrive ||
        std::ranges::count(drives, disk.mount_path, &vm::DriveRequest::mount_path) > 0)
      continue;
    const store::Record image{.disk = vm::published_of(disk.layers)};
    drives.push_back(
        {{store::id_of_record(store::encode_record(image)), image}, disk.mount_path, disk.read_only});
  }
}

}  // namespace

void plan_template(const Spec& spec, Plan& plan, bool makes_snapshot) {
  const ImageSettings& settings = plan.stages.back().settings;
  store::Entry& base = base_of_target(plan);
  const std::optional<store::Recipe>& inherited = base.record.recipe;
  const bool inherits_service = inherited && !spec.service.start && !spec.service.start_entrypoint &&
                                (!inherited->start.empty() || inherited->has_ready_check());

  store::Recipe& recipe = plan.recipe =
      inherits_service ? inherited_service(base.record, settings) : own_service(spec.service, settings);
  if (inherited) recipe.init = inherited->init;
  vm::choose_init(recipe, spec.machine.init);
  choose_ready_check(recipe, spec.service, settings);
  recipe.timeout = spec.service.ready_timeout ? spec.service.ready_timeout
                   : inherited                ? inherited->timeout
                                              : std::nullopt;

  plan.shape = spec.machine.shape;
  plan.drives = spec.machine.drives;
  if (!inherited || !base.record.guest) return;
  const store::Machine& machine = base.record.guest->machine;
  plan.shape.cpus = plan.shape.cpus.value_or(machine.cpus);
  plan.shape.memory_bytes = plan.shape.memory_bytes.value_or(machine.memory_bytes);
  with_context("snapshot " + base.id.short_hex(), [&] { vmm::check_drives(base.record.guest->drives); });
  const auto before = vm::before_recipe(vm::Checkpoint::of(base));
  if (!before || !inherits_service || !makes_snapshot) return;
  base.record.disk = vm::published_of(before->disks.front().layers);
  add_drives(plan.drives, *before);
}

}  // namespace aenv::build
