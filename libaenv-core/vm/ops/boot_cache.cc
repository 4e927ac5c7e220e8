#include "vm/ops/boot_cache.h"

#include "base/codec.h"
#include "base/random.h"
#include "base/rpc.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/units.h"
#include "base/version.h"
#include "vm/ops/launcher.h"
#include "vm/ops/network_control.h"
#include "vm/ops/snapshot.h"
#include "vmm/arch/cpu.h"

namespace aenv::vm {
namespace {

// Why a recipe last failed, for the callers that were waiting for it.
struct RecipeFailure {
  std::string attempt;  // random, to tell this failure from an earlier one with the same error
  ErrorMessage error;
};

void serialize(Codec& codec, RecipeFailure& failure) {
  codec.required("attempt", failure.attempt);
  codec.required("error", failure.error);
}

Error lacks_network() {
  return {ErrorCode::kFailed,
          "its service used the network when it was built, and this start has none; add --net nat, or build "
          "it with --net none if it can do without"};
}

// A boot from a host with another time stamp counter (TSC) rate is rejected. That rate could be imitated, but
// a guest that boots on this host runs faster.
bool is_usable_here(const store::Machine& booted, const store::Machine& here) {
  return arch::missing_features(booted.cpu_features, here.cpu_features).empty() &&
         !arch::foreign_tsc_mhz(booted.cpu_features, here.cpu_features);
}

}  // namespace

CachedBoot::CachedBoot(store::Workspace& workspace, Checkpoint image, const kernel::Kernel& kernel,
                       RecipeSetting setting)
    : workspace_(workspace),
      image_(std::move(image)),
      setting_(std::move(setting)),
      file_(workspace.store().derived_from(image_.parent) / ("boot-" + key(kernel).short_hex() + ".json")) {}

VmRecord CachedBoot::new_record() const {
  VmRecord record{
      .id = VmId::random(), .created = timestamp_now(), .source = image_.parent, .checkpoint = image_};
  if (!has_recipe()) return record;
  record.network = setting_.network;
  record.isolation = setting_.isolation;
  if (setting_.resets_policy) record.checkpoint.network_limits.clear();
  return record;
}

Digest CachedBoot::key(const kernel::Kernel& kernel) const {
  store::Machine machine = image_.machine;
  machine.cpu_features.clear();  // the host only needs to have them; is_usable_here checks that
  std::string text = to_json_text(machine) + std::string(kVersion) + kernel.id.hex() +
                     sha256_file(companion("aenv-guest")).hex();
  if (!has_recipe()) return sha256(text);
  text += to_json_text(*image_.recipe);
  // What a service has fetched under one policy must not reach a VM that has another.
  if (setting_.network.mode != net::Mode::kNone)
    text += to_json_text(setting_.network.policy) + to_json_text(limits_of(new_record()));
  return sha256(text);
}

// The boot stands in for the image, whichever start it was made for.
Checkpoint CachedBoot::from_record(const store::Record& record) const {
  Checkpoint booted = Checkpoint::of({image_.parent, record});
  booted.network_limits = image_.network_limits;
  booted.recipe = image_.recipe;
  return booted;
}

void CachedBoot::run_recipe(const VmId& id, Progress& progress) const {
  const store::Store& store = workspace_.store();
  const store::Recipe& recipe = image_.recipe.value();
  if (recipe.network_use != store::NetworkUse::kNone && !load_vm(store, id).online) throw lacks_network();
  try {
    RecipeRun(store, id, recipe, setting_.timeout).run_or_explain(progress);
  } catch (Error& error) {
    // The VM may have failed too, and then the first error says all that is known.
    if (load_vm(store, id).state != VmState::kRunning) throw;
    if (const std::string denials = describe_denials(store, id); !denials.empty())
      error = error.with_remedy(denials);
    throw;
  }
  const std::string denials = describe_denials(store, id);
  if (denials.empty()) return;
  if (recipe.network_use == store::NetworkUse::kAllowed) {
    fail(ErrorCode::kFailed, "{}, and denied nothing when the service was built; see --allow", denials);
  }
  if (recipe.network_use == store::NetworkUse::kNone) progress.warn("the service is up, but " + denials);
}

Checkpoint CachedBoot::boot(LaunchPlan plan, Progress& progress) const {
  const VmRecord record = new_record();
  if (has_recipe() && image_.recipe->network_use != store::NetworkUse::kNone &&
      record.network.mode == net::Mode::kNone)
    throw lacks_network();
  plan.grow_root = setting_.grows_root;
  NewVms vms(workspace_.store());
  vms.start(workspace_, {record}, plan, progress);
  if (!has_recipe()) {
    warm_up(workspace_.store(), record.id);
    return capture_vm(workspace_, record.id, true);
  }
  try {
    run_recipe(record.id, progress);
  } catch (const Error& error) {
    const RecipeFailure failure{random_hex(16), ErrorMessage::of(error)};
    // If this cannot be written, each waiting caller finds out for itself.
    const ScopeExit tell_others(
        [&] { write_file_atomically(failure_file(), to_json_text(failure), Durability::kCrash); });
    throw;
  }
  return capture_vm(workspace_, record.id, true);
}

FileLock CachedBoot::lock() const {
  make_directories(file_.parent_path());
  return FileLock::acquire(Path(file_).replace_extension(".lock"), LockMode::kExclusive);
}

std::optional<Checkpoint> CachedBoot::find() const {
  const auto text = read_file_if_exists(file_);
  if (!text) return std::nullopt;
  try {
    Checkpoint booted = from_record(store::decode_record(*text));
    lease(workspace_, booted);
    if (!booted.needs_boot() && !booted.memory.empty() && is_usable_here(booted.machine, image_.machine))
      return booted;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
  }
  return std::nullopt;
}

Checkpoint CachedBoot::find_or_make(const LaunchPlan& plan, Progress& progress) const {
  progress.begin("booting", 0, Progress::Unit::kItems);
  const auto earlier_failure = read_file_if_exists(failure_file());
  const FileLock booting = lock();
  if (auto found = find()) return std::move(*found);
  // Sixteen callers must not each wait, one after another, for a service that is never ready.
  if (const auto failure = read_file_if_exists(failure_file()); failure && failure != earlier_failure)
    throw from_json_text<RecipeFailure>(*failure, failure_file().native()).error.to_error();
  Checkpoint booted = boot(plan, progress);
  publish_layers(workspace_, booted, progress);
  const store::Record record = to_record(booted, {});
  write_file_atomically(file_, store::encode_record(record));
  remove_tree(failure_file());
  return from_record(record);
}

void CachedBoot::discard(const Checkpoint& failed) const {
  const FileLock discarding = lock();
  const auto present = find();
  if (present && present->memory.back().digest == failed.memory.back().digest) remove_tree(file_);
}

}  // namespace aenv::vm
