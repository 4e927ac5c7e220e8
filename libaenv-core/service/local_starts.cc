// The part of LocalService that starts and forks VMs. Every start that a command or a client asks for goes
// through start_here.

#include "base/parallel.h"

#include <numeric>
#include "base/random.h"
#include "service/client_rules.h"
#include "service/hidden.h"
#include "service/host_copies.h"
#include "service/local_service.h"
#include "vm/ops/services.h"

namespace aenv::service {
namespace {

// The field `vm` of a fork point's record holds the VM's ID, this text, and random digits that make each
// record distinct.
constexpr std::string_view kForkPointMark = " for forks ";

class StartedVms final : public LocalVms {
 public:
  StartedVms(LocalService& service, vm::NewVms vms, std::unique_ptr<Reservation> reservation = nullptr)
      : service_(service), reservation_(std::move(reservation)), vms_(std::move(vms)) {}
  ~StartedVms() override {
    const ScopeExit undo([&] { remove(no_progress()); });
  }

  [[nodiscard]] std::vector<vm::VmId> ids() const override { return vms_.ids(); }
  void keep() override { vms_.keep(); }
  void remove(Progress& progress) override {
    const std::vector<vm::VmId> all = ids();
    const ScopeExit let_go([&] { vms_.abandon(); });
    if (!all.empty()) service_.remove(all, progress);
  }
  std::vector<std::unique_ptr<NewVms>> split() override {
    std::vector<std::unique_ptr<NewVms>> each;
    for (vm::NewVms& one : vms_.split())
      each.push_back(std::make_unique<StartedVms>(service_, std::move(one)));
    return each;
  }
  [[nodiscard]] bool is_replay() const override { return false; }

 private:
  LocalService& service_;
  const std::unique_ptr<Reservation> reservation_;
  vm::NewVms vms_;
};

class ReplayedVm final : public LocalVms {
 public:
  explicit ReplayedVm(vm::VmId id) : id_(std::move(id)) {}

  [[nodiscard]] std::vector<vm::VmId> ids() const override { return {id_}; }
  void keep() override {}
  void remove(Progress& /*progress*/) override {}
  std::vector<std::unique_ptr<NewVms>> split() override { return {}; }
  [[nodiscard]] bool is_replay() const override { return true; }

 private:
  const vm::VmId id_;
};

class LocalPin final : public PinnedSource {
 public:
  LocalPin(LocalService& service, const Source& source, bool for_cold_boot)
      : service_(service), workspace_(service.store()) {
    if (const auto* entry = std::get_if<store::Entry>(&source)) {
      workspace_.lease({&entry->id, 1});
      workspace_.lease_layers(entry->record.all_layers());
      source_ = *entry;
    } else {
      source_ = vm::CapturedVm::of(workspace_, std::get<vm::VmId>(source), for_cold_boot);
    }
  }

  std::unique_ptr<NewVms> start(const StartRequest& request, Progress& progress) override {
    return service_.start_here(source_, request, progress);
  }

 private:
  LocalService& service_;
  store::Workspace workspace_;
  vm::StartSource source_;
};

}  // namespace

bool is_fork_point(const store::Record& record) {
  return record.guest && record.guest->vm.find(kForkPointMark) != std::string::npos;
}

Source LocalService::resolve_source(const std::string& word) {
  const auto id = find_vm(word);
  return choose_source(word, id, look_up(word, Lookup::kRef));
}

uint64_t LocalService::count_cores() { return count_cpus(); }

store::Machine LocalService::size_of_machine(const vm::Shape& shape, const store::Record& source) const {
  const auto setting_or = [&](const char* key, auto parse, auto fallback) {
    const auto setting = settings().find(key);
    return setting ? setting->as(parse) : fallback;
  };
  store::Machine size;
  size.cpus = shape.cpus     ? *shape.cpus
              : source.guest ? source.guest->machine.cpus
                             : setting_or("cpus", vm::parse_cpus, vm::kDefaultCpus);
  size.memory_bytes = shape.memory_bytes ? *shape.memory_bytes
                      : source.guest     ? source.guest->machine.memory_bytes
                                         : setting_or("memory", vm::parse_memory, vm::kDefaultMemoryBytes);
  return size;
}

uint64_t LocalService::memory_of_each(const vm::StartSource& source, const vm::Shape& shape) {
  if (const auto* entry = std::get_if<store::Entry>(&source))
    return size_of_machine(shape, entry->record).memory_bytes;
  const auto* captured = std::get_if<vm::CapturedVm>(&source);
  const vm::VmRecord parent = captured != nullptr ? captured->record : load_vm(std::get<vm::VmId>(source));
  if (vm::has_ended(parent)) throw vm::not_running(parent);
  return shape.memory_bytes.value_or(parent.checkpoint.machine.memory_bytes);
}

std::vector<uint64_t> LocalService::memory_of_services(const vm::StartSource& source,
                                                       const vm::VmSpec& spec) {
  std::map<std::string, uint64_t> sizes;
  if (const auto* parent = std::get_if<vm::VmId>(&source)) {
    for (const auto& [name, id] : vm::services_of(vm::load_vm(store(), *parent))) {
      if (const auto service = vm::VmFolder(store(), id).observe())
        sizes[name] = service->checkpoint.machine.memory_bytes;
    }
  }
  for (const auto& [name, service] : vm::plan_services(source, spec, {}))
    sizes[name] = memory_of_each(service.source, {});
  std::vector<uint64_t> each;
  for (const auto& [name, size] : sizes) each.push_back(size);
  return each;
}

vm::VmSpec LocalService::prepare_spec(vm::VmSpec spec) {
  if (!is_for_clients()) return spec;
  spec = confine_spec(settings(), std::move(spec));
  for (vm::DriveRequest& drive : spec.drives) drive.source = catalog().load(drive.source.id);
  for (const vm::Link& link : spec.links) {
    const auto target = vm::VmFolder(store(), vm::VmId::parse(link.vm).value()).observe();
    if (!target || !target->pool.empty() || is_hidden(*target))
      fail(ErrorCode::kConflict, "link {}: VM {} is not on this node", link.name, link.vm);
  }
  for (vm::ServiceRequest& service : spec.services) service.source = catalog().load(service.source.id);
  for (const vm::MountRequest& volume : spec.volumes)
    // Taking the lock and dropping it at once waits until no hidden VM has the volume.
    lock_volume_access(store(), store::load_volume(store(), volume.source));
  return spec;
}

std::unique_ptr<LocalVms> LocalService::start_here(const vm::StartSource& source, const StartRequest& request,
                                                   Progress& progress) {
  const auto check_wanted = [&] {
    if (request.check_wanted) request.check_wanted();
  };
  const vm::VmSpec spec = prepare_spec(request.spec);
  const RequestKey key = request.count == 1 ? request.key : RequestKey();
  auto reservation = ownership().reserve(key);
  if (reservation->earlier) return std::make_unique<ReplayedVm>(*reservation->earlier);

  const uint64_t own_bytes = memory_of_each(source, spec.shape);
  std::vector<uint64_t> sizes = memory_of_services(source, spec);
  sizes.push_back(own_bytes);
  const uint64_t mean_bytes = std::reduce(sizes.begin(), sizes.end()) / sizes.size();
  auto ticket = metrics().stage("admit", [&] {
    return admission().admit_new(request.count * static_cast<uint32_t>(sizes.size()), mean_bytes);
  });
  check_wanted();
  vm::Batch batch{.count = request.count, .needs_profile = is_for_clients()};
  std::vector<std::string> attached;
  if (request.copies) {
    batch.add_disks = [&](store::Workspace& workspace, const vm::Checkpoint& checkpoint, size_t free_slots) {
      std::vector<vm::DiskState> disks =
          request.copies->add_disks(workspace, checkpoint, free_slots, progress);
      attached.clear();
      for (const vm::DiskState& disk : disks) attached.push_back(disk.mount_path);
      return disks;
    };
  }
  vm::NewVms started = metrics().stage(std::holds_alternative<store::Entry>(source) ? "start" : "fork", [&] {
    try {
      return vm::start_vms(store(), settings(), source, spec, batch, progress);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kConflict || attached.empty()) throw;
    }
    // A copy's disk would have hidden files of the guest's, so the copies are sent instead.
    attached.clear();
    batch.add_disks = nullptr;
    return vm::start_vms(store(), settings(), source, spec, batch, progress);
  });
  ticket.reset();

  const std::vector<vm::VmId> services = started.service_ids();
  auto vms = std::make_unique<StartedVms>(*this, std::move(started), std::move(reservation));
  check_wanted();
  if (const auto winner = ownership().add(vms->ids(), key)) return std::make_unique<ReplayedVm>(*winner);
  if (!services.empty()) ownership().add(services, {});
  if (request.copies) request.copies->deliver(*this, vms->ids(), attached, progress);
  return vms;
}

std::unique_ptr<NewVms> LocalService::start(const Source& source, const StartRequest& request,
                                            Progress& progress) {
  return std::visit([&](const auto& origin) { return start_here(origin, request, progress); }, source);
}

std::unique_ptr<PinnedSource> LocalService::pin(const Source& source, bool for_cold_boot) {
  // Load the settings now, since several threads may later start VMs from the pinned source at once.
  std::ignore = settings();
  return std::make_unique<LocalPin>(*this, source, for_cold_boot);
}

vm::NewVms LocalService::start_hidden(const store::Entry& source, const vm::VmSpec& spec,
                                      Progress& progress) {
  const auto ticket = admission().admit(1, memory_of_each(source, spec.shape));
  return vm::start_vms(store(), settings(), source, spec, {}, progress);
}

ForkPoint LocalService::make_fork_point(const vm::VmId& id, bool for_cold_boot, Progress& progress) {
  vm::VmSpec inheritable = vm::spec_of(store(), load_vm(id));
  const vm::SnapshotOptions options{
      .sync_guest = for_cold_boot,
      .passes_limit_on = true,
      .taken_of = fmt::format("{}{}{}", id.text(), kForkPointMark, random_hex(16))};
  return {snapshot(id, std::nullopt, options, progress).id, std::move(inheritable)};
}

void LocalService::remove_fork_point(const store::RecordId& snapshot) {
  const auto record = catalog().record(snapshot);
  if (!record) return;
  if (!is_fork_point(*record))
    fail(ErrorCode::kUsage, "{} is not a snapshot that was taken for forks", snapshot.short_hex());
  catalog().remove({{.id = snapshot, .is_snapshot = true}});
}

}  // namespace aenv::service
