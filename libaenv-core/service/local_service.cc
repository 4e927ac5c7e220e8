// The part of LocalService that finds and uses VMs that exist. local_starts.cc and local_records.cc have the
// other parts.

#include "service/local_service.h"

#include <numeric>

#include "service/hidden.h"
#include "service/local_ownership.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/network_control.h"
#include "vm/ops/removal.h"
#include "vm/ops/reset.h"

namespace aenv::service {
namespace {

// This is a base class of OperatorService, so that its members are constructed before the LocalService that
// refers to them.
struct OperatorParts {
  explicit OperatorParts(const store::Store& store)
      : store_catalog(catalog_of(store)), local_ownership(store) {}

  Admission no_limits;
  std::unique_ptr<Catalog> store_catalog;
  LocalOwnership local_ownership;
  Metrics unread_metrics;
};

class OperatorService final : private OperatorParts, public LocalService {
 public:
  OperatorService(const store::Store& store, std::function<const store::Settings&()> settings,
                  Engines engines)
      : OperatorParts(store),
        LocalService({store, std::move(settings), Audience::kOperator, no_limits, *store_catalog,
                      local_ownership, unread_metrics, engines}) {}
};

}  // namespace

vm::VmRecord LocalService::observe(const vm::VmId& id) const {
  if (!is_for_clients()) return vm::load_vm(store(), id);
  auto record = vm::VmFolder(store(), id).observe();
  if (!record || !record->pool.empty()) fail(ErrorCode::kNotHere, "VM {} has been removed", id.text());
  return std::move(*record);
}

vm::VmRecord LocalService::load_vm(const vm::VmId& id) {
  ownership().settle(id);
  return observe(id);
}

std::vector<vm::VmRecord> LocalService::list_vm_records() {
  std::vector<vm::VmRecord> records = vm::list_vms(store());
  ownership().erase_released(records);
  return records;
}

std::vector<VmInfo> LocalService::list_vms(Listing listing, Progress& progress) {
  if (listing == Listing::kAfterCleanUp) vm::remove_abandoned_vms(store(), progress);
  std::vector<vm::VmRecord> records =
      listing == Listing::kAfterCleanUp ? vm::remove_overdue_vms(store(), progress) : vm::list_vms(store());
  ownership().erase_released(records);
  std::vector<VmInfo> infos;
  for (const vm::VmRecord& record : records) {
    if (!is_for_clients() || !is_hidden(record)) infos.push_back(VmInfo::of(record));
  }
  return infos;
}

std::string LocalService::read_console(const vm::VmId& id) {
  return read_file_if_exists(vm::VmFolder(store(), id).console_log()).value_or("");
}

void LocalService::flush_denials(const vm::VmId& id) {
  // Any change of the policy, even an empty one, has the supervisor bring the logs up to date.
  if (observe(id).state == vm::VmState::kRunning) vm::change_policy(store(), id, {});
}

std::vector<vm::VmStats> LocalService::measure_vms(const std::vector<vm::VmId>& ids, Milliseconds interval) {
  std::vector<vm::VmRecord> records;
  for (const vm::VmId& id : ids)
    records.push_back(vm::VmFolder(store(), id).observe().value_or(vm::VmRecord()));
  return vm::measure_vms(store(), records, interval);
}

UniqueFd LocalService::connect(const vm::VmId& id) {
  return vm::connect_to_agent(store(), id, [&] { wake(id); });
}

agent::Connector LocalService::connector_for(const vm::VmId& id) {
  return vm::connector_for(store(), id, [this, id] { wake(id); });
}

void LocalService::pause(const vm::VmId& id) {
  const VmLock lock = ownership().lock(id);
  std::ignore = observe(id);
  metrics().stage("pause", [&] { vm::pause_vm(store(), id); });
  ownership().note_pause(lock);
}

Admission::Ticket LocalService::admit_with_services(const vm::VmRecord& record, std::vector<uint64_t> sizes) {
  for (const auto& [name, id] : vm::services_of(record)) {
    const auto service = vm::VmFolder(store(), id).observe();
    if (service && service->state != vm::VmState::kRunning)
      sizes.push_back(service->checkpoint.machine.memory_bytes);
  }
  if (sizes.empty()) return nullptr;
  return metrics().stage("admit", [&] {
    return admission().admit(sizes.size(), std::reduce(sizes.begin(), sizes.end()) / sizes.size());
  });
}

void LocalService::admit_and_resume(const vm::VmId& id, bool (*is_wanted)(const vm::VmRecord&),
                                    const std::function<void()>& run) {
  const VmLock request_lock(request_mutexes_, id);
  const VmLock lock = ownership().lock(id);
  const vm::VmRecord record = observe(id);
  if (!is_wanted(record)) return;
  const auto ticket = admit_with_services(record, {record.checkpoint.machine.memory_bytes});
  ownership().claim(lock);
  metrics().stage("resume", run);
}

void LocalService::wake(const vm::VmId& id) {
  admit_and_resume(id, vm::is_asleep, [&] { vm::wake_vm(store(), settings(), id); });
}

void LocalService::resume(const vm::VmId& id, std::optional<Milliseconds> ttl, Progress& progress) {
  const auto is_stopped = [](const vm::VmRecord& record) { return record.state != vm::VmState::kRunning; };
  admit_and_resume(id, is_stopped, [&] {
    if (ttl) vm::change_lifetime(store(), id, {.ttl = ttl});
    vm::resume_vm(store(), settings(), id, progress);
  });
}

void LocalService::change_lifetime(const vm::VmId& id, const vm::LifetimeChange& change) {
  vm::change_lifetime(store(), id, change);
  ownership().note_change(ownership().lock(id));
}

void LocalService::amend(const vm::VmId& id, const vm::Amendment& amendment) {
  vm::amend_vm(store(), id, amendment);
  ownership().note_change(ownership().lock(id));
}

void LocalService::reset(const vm::VmId& id, const std::optional<store::Entry>& source, Progress& progress) {
  const VmLock request_lock(request_mutexes_, id);
  std::vector<vm::VmId> services;
  {
    const VmLock lock = ownership().lock(id);
    const vm::VmRecord record = observe(id);
    // A VM that runs has its room already, unless it is to grow, and has two guests only for a moment.
    const uint64_t old_bytes = record.checkpoint.machine.memory_bytes;
    const uint64_t new_bytes =
        source && source->record.guest ? source->record.guest->machine.memory_bytes : old_bytes;
    std::vector<uint64_t> sizes = source ? memory_of_services(*source, {}) : std::vector<uint64_t>();
    if (record.state != vm::VmState::kRunning || new_bytes > old_bytes) sizes.push_back(new_bytes);
    const auto ticket = admit_with_services(record, std::move(sizes));
    if (record.state == vm::VmState::kPaused) ownership().claim(lock);
    const vm::LoadEntry load_entry = [&](const store::RecordId& wanted) { return catalog().load(wanted); };
    with_context("resetting VM " + record.label(), [&] {
      metrics().stage("reset", [&] { vm::reset_vm(store(), settings(), id, source, load_entry, progress); });
    });
    for (const auto& [name, service] : vm::services_of(observe(id))) services.push_back(service);
  }
  if (!services.empty()) ownership().add(services, {});
}

void LocalService::change_limit(const vm::VmId& id, const net::Policy& limit, const vm::Egress& egress) {
  const VmLock request_lock(request_mutexes_, id);
  const vm::VmFolder folder(store(), id);
  vm::Profile profile = vm::profile_of(store(), observe(id));
  metrics().stage("network", [&] { vm::change_policy(store(), id, {.limit = limit}); });
  profile.egress = egress;
  vm::write_profile(folder, profile, Durability::kPowerCut);
  ownership().note_change(ownership().lock(id));
}

void LocalService::remove(const std::vector<vm::VmId>& ids, Progress& progress) {
  metrics().stage("remove", [&] { ownership().remove(ids, progress); });
}

std::unique_ptr<VmService> make_operator_service(const store::Store& store,
                                                 std::function<const store::Settings&()> settings,
                                                 Engines engines) {
  return std::make_unique<OperatorService>(store, std::move(settings), engines);
}

}  // namespace aenv::service
