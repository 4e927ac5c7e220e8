#include "vm/ops/boot_cache.h"

#include "base/codec.h"
#include "base/sha256.h"
#include "base/units.h"
#include "base/version.h"
#include "vm/ops/launcher.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/snapshot.h"
#include "vmm/arch/cpu.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kWarmUpTimeout{10};

Digest key_of(store::Machine machine, const kernel::Kernel& kernel) {
  machine.cpu_features.clear();  // the host only needs to have them; is_usable_here checks that
  return sha256(to_json_text(machine) + std::string(kVersion) + kernel.id.hex() +
                sha256_file(companion("aenv-guest")).hex());
}

// A boot from a host with another time stamp counter (TSC) rate is rejected. That rate could be imitated, but
// a guest that boots on this host runs faster.
bool is_usable_here(const store::Machine& booted, const store::Machine& here) {
  return arch::missing_features(booted.cpu_features, here.cpu_features).empty() &&
         !arch::foreign_tsc_mhz(booted.cpu_features, here.cpu_features);
}

Checkpoint boot(store::Workspace& workspace, const Checkpoint& image, const LaunchPlan& plan,
                Progress& progress) {
  const VmRecord record{
      .id = VmId::random(), .created = timestamp_now(), .source = image.parent, .checkpoint = image};
  NewVms vms(workspace.store());
  vms.start(workspace, {record}, plan, progress);
  warm_up(workspace.store(), record.id);
  return capture_vm(workspace, record.id, true);
}

}  // namespace

void warm_up(const store::Store& store, const VmId& id) {
  try {
    agent::run_quietly(connector_for(store, id), {.argv = {"/bin/sh", "-c", "env true"}},
                       Deadline::after(kWarmUpTimeout));
  } catch (const Error&) {
    // An image need not have a shell.
  }
}

CachedBoot::CachedBoot(store::Workspace& workspace, Checkpoint image, const kernel::Kernel& kernel)
    : workspace_(workspace),
      image_(std::move(image)),
      file_(workspace.store().derived_from(image_.parent) /
            ("boot-" + key_of(image_.machine, kernel).short_hex() + ".json")) {}

FileLock CachedBoot::lock() const {
  make_directories(file_.parent_path());
  return FileLock::acquire(Path(file_).replace_extension(".lock"), LockMode::kExclusive);
}

std::optional<Checkpoint> CachedBoot::find() const {
  const auto text = read_file_if_exists(file_);
  if (!text) return std::nullopt;
  try {
    Checkpoint booted = Checkpoint::of({image_.parent, store::decode_record(*text)});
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
  const FileLock booting = lock();
  if (auto found = find()) return std::move(*found);
  Checkpoint booted = boot(workspace_, image_, plan, progress);
  publish_layers(workspace_, booted, progress);
  const store::Record record = to_record(booted, {});
  write_file_atomically(file_, store::encode_record(record));
  return Checkpoint::of({image_.parent, record});
}

void CachedBoot::discard(const Checkpoint& failed) const {
  const FileLock discarding = lock();
  const auto present = find();
  if (present && present->memory.back().digest == failed.memory.back().digest) remove_tree(file_);
}

}  // namespace aenv::vm
