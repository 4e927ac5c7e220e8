#include "vm/ops/start.h"

#include "base/timeline.h"
#include "vm/model/origin.h"
#include "vm/ops/hooks.h"
#include "vm/ops/network_control.h"
#include "vm/ops/pool_record.h"
#include "vm/ops/services.h"
#include "vm/ops/shared_mount.h"
#include "vm/ops/snapshot.h"
#include "vm/ops/start_planner.h"

namespace aenv::vm {
namespace {

// Writes into the folders of VMs that have just started, and may have been removed already.
void write_to_each(const store::Store& store, std::span<const VmId> ids,
                   const std::function<void(const VmFolder&)>& write) {
  for (const VmId& id : ids) {
    const VmFolder folder(store, id);
    try {
      write(folder);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound || path_exists(folder.path())) throw;
    }
  }
}

void write_profiles(const store::Store& store, const std::vector<VmId>& ids, const Profile& profile) try {
  for (const VmId& id : ids) write_profile({store, id}, profile, Durability::kCrash);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotFound) throw;
  fail(ErrorCode::kUsage, "the VM's timeout ran out as it started");
}

Origin origin_of(const StartSource& source, const VmSpec& spec, const Batch& batch, Checkpoint checkpoint,
                 const LaunchPlan& plan) {
  Origin origin{.spec = spec,
                .as_service = batch.as_service,
                .service_env = batch.service_env,
                .is_saved_service = batch.is_saved_service};
  origin.spec.profile.reset();
  const auto first_new = checkpoint.disks.end() - static_cast<ptrdiff_t>(plan.new_drives);
  std::copy_if(first_new, checkpoint.disks.end(), std::back_inserter(origin.copies),
               [](const DiskState& disk) { return disk.role == store::DiskRole::kCopy; });
  if (std::holds_alternative<store::Entry>(source)) return origin;
  checkpoint.disks.erase(first_new, checkpoint.disks.end());
  // The parent's filesystem has not grown, so the disk is left at whatever size its layers have.
  if (plan.grow_root) checkpoint.disks.front().size_bytes = 0;
  origin.parent = std::move(checkpoint);
  return origin;
}

NewVms start_without_services(const store::Store& store, const store::Settings& settings,
                              const StartSource& source, const VmSpec& spec, const Batch& batch,
                              bool may_use_pool, Progress& progress) {
  may_use_pool = may_use_pool && std::holds_alternative<store::Entry>(source) && batch.pool.empty() &&
                 !bypasses_pools(spec) && !batch.add_disks;
  std::optional<NewVms> started;
  const auto launch = [&](const store::Workspace& workspace, std::vector<VmRecord> records,
                          const LaunchPlan& plan) {
    NewVms vms(store);
    const Origin origin = origin_of(source, spec, batch, records.front().checkpoint, plan);
    if (may_use_pool) records = take_from_pools(store, std::move(records), plan, vms);
    if (records.size() < batch.count) step_done("taking clones from the pool");
    if (!origin.copies.empty() && gains_from_shared_mount(records)) {
      start_with_shared_mount(vms, workspace, std::move(records), plan, progress);
    } else if (!records.empty()) {
      vms.start(workspace, records, plan, progress);
    }
    write_to_each(store, vms.ids(), [&](const VmFolder& folder) {
      write_origin(folder, origin, {store, workspace.folder()});
    });
    started.emplace(std::move(vms));
  };
  StartPlanner planner(store, settings, spec, batch, progress, launch);
  std::visit([&](const auto& origin) { planner.from(origin); }, source);
  const std::vector<VmId> ids = started.value().ids();
  if (const auto& profile = planner.spec().profile; profile || batch.needs_profile)
    write_profiles(store, ids, profile.value_or(Profile{.template_id = planner.source().hex()}));
  warn_if_offline(store, ids, progress);
  if (batch.pool.empty() && !batch.stands_in_for) {
    for (const VmId& id : ids) run_hooks(store, settings, id, HookEvent::kStart);
  }
  return std::move(*started);
}

CapturedVm capture_alone(store::Workspace& workspace, const VmId& id, bool for_cold_boot) {
  const VmRecord record = load_vm(workspace.store(), id);
  return {record, spec_of(workspace.store(), record), capture_vm(workspace, id, for_cold_boot),
          workspace.folder()};
}

}  // namespace

CapturedVm CapturedVm::of(store::Workspace& workspace, const VmId& id, bool for_cold_boot) {
  CapturedVm vm = capture_alone(workspace, id, for_cold_boot);
  for (const auto& service : services_of(vm.record)) {
    vm.services.push_back(with_context(
        "service " + service.first, [&] { return capture_alone(workspace, service.second, for_cold_boot); }));
  }
  return vm;
}

std::vector<store::NetworkLimit>& network_limits_of(StartSource& source) {
  auto* entry = std::get_if<store::Entry>(&source);
  return entry != nullptr ? entry->record.network_limits
                          : std::get<CapturedVm>(source).checkpoint.network_limits;
}

void add_limits(StartSource& source, const std::vector<store::NetworkLimit>& limits) {
  std::vector<store::NetworkLimit>& own = network_limits_of(source);
  for (const store::NetworkLimit& limit : limits) {
    if (std::ranges::count(own, limit) == 0) own.push_back(limit);
  }
}

NewVms start_vms(const store::Store& store, const store::Settings& settings, const StartSource& source,
                 const VmSpec& spec, const Batch& batch, Progress& progress) {
  if (!spec.name.empty()) store::check_name(spec.name);
  std::optional<VmRecord> parent;
  if (const auto* id = std::get_if<VmId>(&source)) {
    parent = load_vm(store, *id);
    if (!services_of(*parent).empty()) {
      store::Workspace workspace(store);
      return start_vms(store, settings, CapturedVm::of(workspace, *id, spec.cold), spec, batch, progress);
    }
  } else if (const auto* captured = std::get_if<CapturedVm>(&source)) {
    parent = captured->record;
  }
  const std::map<std::string, StartArguments> planned = plan_services(source, spec, batch);
  if (planned.empty()) return start_without_services(store, settings, source, spec, batch, true, progress);
  if (!batch.pool.empty()) fail(ErrorCode::kUsage, "a snapshot that has services cannot have a pool");

  std::vector<VmId> ids(batch.count);
  std::ranges::generate(ids, VmId::random);
  ServiceOwners terms{.ids = batch.stands_in_for ? std::vector{*batch.stands_in_for} : ids,
                      .spec = parent ? inherit(spec, spec_of(*parent, std::nullopt)) : spec,
                      .needs_profile = batch.needs_profile};
  Checkpoint limited = parent ? parent->checkpoint : Checkpoint::of(std::get<store::Entry>(source));
  terms.network = choose_network(settings, terms.spec.network,
                                 batch.network || !parent ? batch.network : parent->network, limited);
  terms.limits = std::move(limited.network_limits);
  std::vector<std::vector<Link>> links(batch.count);
  std::vector<NewVms> services;
  for (const auto& [name, service] : planned) {
    services.push_back(start_service(store, settings, name, service, terms, progress));
    const std::vector<VmId> started = services.back().ids();
    for (size_t i = 0; i < started.size(); ++i) links.at(i).push_back({name, started[i].text(), true});
  }
  Batch linked = batch;
  linked.adjust = [&](uint32_t index, VmRecord& record) {
    record.id = ids[index];
    record.kept = inherit({.links = links[index]}, record.kept);
    if (batch.adjust) batch.adjust(index, record);
  };
  NewVms vms = start_without_services(store, settings, source, spec, linked, false, progress);
  for (NewVms& service : services) vms.add_services(std::move(service));
  return vms;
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
