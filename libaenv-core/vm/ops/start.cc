#include "vm/ops/start.h"

#include "base/timeline.h"
#include "vm/ops/hooks.h"
#include "vm/ops/network_control.h"
#include "vm/ops/pool_record.h"
#include "vm/ops/snapshot.h"
#include "vm/ops/start_planner.h"

namespace aenv::vm {
namespace {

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
  const bool may_use_pool = std::holds_alternative<store::Entry>(source) && batch.pool.empty() &&
                            !bypasses_pools(spec) && !batch.add_disks;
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
