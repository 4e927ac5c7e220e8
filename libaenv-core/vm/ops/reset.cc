#include "vm/ops/reset.h"

#include "base/text.h"
#include "base/timeline.h"
#include "vm/model/origin.h"
#include "vm/ops/disk_copy.h"
#include "vm/ops/disk_layout.h"
#include "vm/ops/hooks.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

// What a VM keeps through a reset. The files of its profile move with its ID.
VmSpec lasting_spec_of(const VmRecord& vm) {
  VmSpec spec = spec_of(vm, std::nullopt);
  spec.forked_from = vm.kept.forked_from;
  spec.service_of = vm.kept.service_of;
  return spec;
}

class Reset {
 public:
  Reset(const store::Store& store, const store::Settings& settings, const LoadEntry& load_entry)
      : store_(store), settings_(settings), load_entry_(load_entry), workspace_(store) {}

  void run(const VmId& id, const std::optional<store::Entry>& source, Progress& progress);

 private:
  StartArguments plan_from_origin(const VmRecord& vm);
  StartArguments plan_from(const store::Entry& source, const VmRecord& vm);
  StartSource source_of(const VmRecord& vm, const Origin& origin);
  std::optional<StartArguments> plan_service(const VmRecord& owner, const std::string& name, const VmId& id);
  void plan_services_of(const VmRecord& vm, StartArguments& start, bool has_source, Progress& progress);
  LockedVm stop_writing(const VmId& id);
  void carry_volumes(const VmRecord& vm, Batch& batch, std::vector<VolumeUse>& uses);

  const store::Store& store_;
  const store::Settings& settings_;
  const LoadEntry& load_entry_;
  store::Workspace workspace_;
};

StartSource Reset::source_of(const VmRecord& vm, const Origin& origin) {
  if (origin.parent) {
    CapturedVm parent;
    parent.checkpoint = parent.record.checkpoint = *origin.parent;
    parent.record.id = vm.id;
    parent.record.name = vm.name;
    parent.record.source = vm.source;
    parent.workspace_folder = workspace_.folder();
    return parent;
  }
  store::Entry entry = load_entry_(vm.source);
  if (!origin.is_saved_service) return entry;
  const auto saved =
      std::ranges::find(entry.record.services, origin.spec.hostname, &store::SavedService::name);
  if (saved == entry.record.services.end())
    fail(ErrorCode::kDamaged, "snapshot {} has no service {}", entry.id.short_hex(), origin.spec.hostname);
  return store::Entry{entry.id, saved->record};
}

StartArguments Reset::plan_from_origin(const VmRecord& vm) try {
  if (!vm.sent_copies.empty()) {
    fail(ErrorCode::kFailed,
         "VM {} was sent its files at {} one by one, and has no copy of them as they were", vm.label(),
         printable(*vm.sent_copies.begin()));
  }
  const auto origin = read_origin({store_, vm.id}, workspace_);
  if (!origin) fail(ErrorCode::kFailed, "VM {} has no record here of how it was started", vm.label());
  StartArguments start{source_of(vm, *origin),
                       lasting_spec_of(vm),
                       {.as_service = origin->as_service,
                        .service_env = origin->service_env,
                        .is_saved_service = origin->is_saved_service,
                        .network = vm.network}};
  network_limits_of(start.source) = vm.checkpoint.network_limits;
  VmSpec& spec = start.spec;
  spec.shape = origin->spec.shape;
  // The settings that gave the VM its size may have changed.
  spec.shape.cpus = vm.checkpoint.machine.cpus;
  spec.shape.memory_bytes = vm.checkpoint.machine.memory_bytes;
  spec.cold = origin->spec.cold;
  spec.disk_size_bytes = origin->spec.disk_size_bytes;
  spec.init = origin->spec.init;
  spec.drives = origin->spec.drives;
  for (DriveRequest& drive : spec.drives) drive.source = load_entry_(drive.source.id);
  if (!origin->copies.empty()) {
    start.batch.add_disks = [this, copies = origin->copies](store::Workspace& workspace, const Checkpoint&,
                                                            size_t) {
      LayerPlace(store_, workspace.folder()).link_from({store_, workspace_.folder()}, {.disks = copies});
      return copies;
    };
  }
  return start;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kFailed && error.code() != ErrorCode::kNotFound) throw;
  throw error.with_remedy("give the image or snapshot to go back to");
}

StartArguments Reset::plan_from(const store::Entry& source, const VmRecord& vm) {
  StartArguments start{source, lasting_spec_of(vm)};
  start.spec.forked_from.clear();
  const auto origin = read_origin({store_, vm.id}, workspace_);
  if (origin) start.batch = {.as_service = origin->as_service, .service_env = origin->service_env};
  if (!source.record.is_snapshot()) {
    if (origin) start.spec.shape = origin->spec.shape;
    if (origin) start.spec.init = origin->spec.init;
    start.spec.shape.cpus = vm.checkpoint.machine.cpus;
    start.spec.shape.memory_bytes = vm.checkpoint.machine.memory_bytes;
  }
  // A reset is no way out of the limits that the VM is under.
  add_limits(start.source, vm.checkpoint.network_limits);
  start.batch.network = vm.network;
  return start;
}

// A service whose VM has been removed starts anew, if --service had asked for it.
std::optional<StartArguments> Reset::plan_service(const VmRecord& owner, const std::string& name,
                                                  const VmId& id) {
  if (const auto service = VmFolder(store_, id).observe()) return plan_from_origin(*service);
  const Origin origin = read_origin({store_, owner.id}, workspace_).value_or(Origin());
  const auto asked = std::ranges::find(origin.spec.services, name, &ServiceRequest::name);
  if (asked == origin.spec.services.end()) return std::nullopt;
  return StartArguments{load_entry_(asked->source.id), {}, {.as_service = true, .service_env = asked->env}};
}

// Each service goes back to what it started from, unless another source is given that has saved it.
void Reset::plan_services_of(const VmRecord& vm, StartArguments& start, bool has_source, Progress& progress) {
  const auto* entry = std::get_if<store::Entry>(&start.source);
  for (const auto& [name, id] : services_of(vm)) {
    const bool is_saved =
        entry != nullptr && std::ranges::count(entry->record.services, name, &store::SavedService::name) > 0;
    if (is_saved && has_source) continue;
    std::optional<StartArguments> service;
    try {
      service = plan_service(vm, name, id);
    } catch (Error& error) {
      error.add_context("service " + name);
      if (!has_source || (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kFailed)) throw;
    }
    if (service) {
      service->spec.hostname = name;
      start.batch.services.push_back(std::move(*service));
    } else if (!is_saved) {
      progress.warn(fmt::format("the service {} is left out, since what it started from is gone", name));
    }
  }
}

// Puts a VM that runs to sleep. The returned lock keeps it from waking.
LockedVm Reset::stop_writing(const VmId& id) {
  constexpr std::chrono::seconds kLockTimeout{10};
  if (load_vm(store_, id).state == VmState::kRunning) put_to_sleep(store_, id);
  FileLock lock = with_context("waiting for it to stop writing its volumes", [&] {
    return FileLock::acquire(VmFolder(store_, id).lock_file(), LockMode::kShared,
                             Deadline::after(kLockTimeout));
  });
  return {load_vm(store_, id), std::move(lock)};
}

// The stand-in gets the volumes as plain drives, with all that the VM has written. They become its volumes
// when it takes the VM's place, and until then it could not save them.
void Reset::carry_volumes(const VmRecord& vm, Batch& batch, std::vector<VolumeUse>& uses) {
  Checkpoint volumes;
  VmSpec mounts;
  for (const VolumeUse& use : vm.volumes) {
    volumes.disks.push_back(has_ended(vm) ? take_disk(workspace_, vm.id, use.slot)
                                          : vm.checkpoint.disks.at(use.slot));
    mounts.volumes.push_back({use.name, volumes.disks.back().mount_path, use.read_only});
  }
  lease(workspace_, volumes);
  LayerPlace(store_, workspace_.folder()).link_from(VmFolder(store_, vm.id).layers(), volumes);
  uses = vm.volumes;
  batch.add_disks = [this, volumes, mounts, &uses, add_copies = batch.add_disks](
                        store::Workspace& workspace, const Checkpoint& checkpoint, size_t free_slots) {
    check_disks(store_, mounts, 1, checkpoint);
    LayerPlace(store_, workspace.folder()).link_from({store_, workspace_.folder()}, volumes);
    for (size_t i = 0; i < uses.size(); ++i) uses[i].slot = checkpoint.disks.size() + i;
    std::vector<DiskState> disks = volumes.disks;
    if (add_copies)
      std::ranges::move(add_copies(workspace, checkpoint, free_slots), std::back_inserter(disks));
    return disks;
  };
}

void Reset::run(const VmId& id, const std::optional<store::Entry>& source, Progress& progress) {
  const VmRecord vm = load_vm(store_, id);
  if (vm.state == VmState::kStarting || vm.created.empty()) throw not_running(vm);
  if (!vm.pool.empty()) fail(ErrorCode::kUsage, "VM {} waits in a pool", vm.label());
  StartArguments start = source ? plan_from(*source, vm) : plan_from_origin(vm);
  plan_services_of(vm, start, source.has_value(), progress);

  // A guest must not write to its volumes once they have been handed on, so it sleeps meanwhile.
  const bool must_sleep = vm.writes_volumes() && vm.state == VmState::kRunning;
  ScopeExit wake([&] {
    if (must_sleep) wake_vm(store_, settings_, id);
  });
  const auto stopped = vm.writes_volumes() ? std::optional(stop_writing(id)) : std::nullopt;
  Replaced replaced{id, vm.name, vm.created, {}, vm.reset_at};
  if (!vm.volumes.empty()) carry_volumes(stopped ? stopped->record : vm, start.batch, replaced.volumes);
  start.batch.stands_in_for = id;
  start.batch.adjust = [&](uint32_t, VmRecord& record) { record.replaces = replaced; };
  NewVms stand_in = start_vms(store_, settings_, start.source, start.spec, start.batch, progress);
  // The supervisor completes the reset even if this process is killed, and the services must last as well.
  stand_in.keep_services();
  if (!tell_supervisor({store_, stand_in.ids().at(0)}, encode_request(Replace{}), Deadline::never()))
    fail(ErrorCode::kFailed, "its new guest ended at once");
  wake.dismiss();
  stand_in.abandon();
  step_done("taking the old guest's place");
}

}  // namespace

void reset_vm(const store::Store& store, const store::Settings& settings, const VmId& id,
              const std::optional<store::Entry>& source, const LoadEntry& load_entry, Progress& progress) {
  Reset(store, settings, load_entry).run(id, source, progress);
  // As after a resume, a guest that the operator's hooks have refused does not run on.
  ScopeExit pause([&] { pause_vm(store, id); });
  run_hooks(store, settings, id, HookEvent::kStart);
  pause.dismiss();
}

}  // namespace aenv::vm
