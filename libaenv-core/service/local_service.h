#pragma once

#include "service/admission.h"
#include "service/catalog.h"
#include "service/metrics.h"
#include "service/ownership.h"
#include "service/vm_service.h"
#include "service/wire.h"
#include "vm/model/policy_change.h"
#include "vm/ops/start.h"

namespace aenv::service {

class LocalService;

// Whom a service works for. A server's clients must obey client_rules.h, and their listings leave out hidden
// VMs.
enum class Audience { kOperator, kClients };

// Pulling and building need libraries that take milliseconds to load, which `aenv-vm exec` cannot spare. A
// program that pulls or builds therefore passes in the function for it from engines.h, and only such programs
// are linked with those libraries.
struct Engines {
  store::RecordId (*pull)(LocalService&, store::Workspace&, const PullRequest&, Progress&) = nullptr;
  build::Result (*build)(LocalService&, const build::Spec&, const build::Options&, build::Tree&,
                         build::Observer&, Progress&) = nullptr;
};

// NewVms on this host, with the extra methods that a server needs.
class LocalVms : public NewVms {
 public:
  // Hands each VM to an object of its own, so that each can be kept or removed by itself.
  virtual std::vector<std::unique_ptr<NewVms>> split() = 0;
  // Whether an earlier attempt with the same idempotency key has started the VM. `keep` and `remove` then do
  // nothing.
  [[nodiscard]] virtual bool is_replay() const = 0;
};

// The VmService of this host. Each call checks what its audience may do, asks for admission, does the work
// with vm/ or build/, and reports the result to the Catalog and the Ownership.
class LocalService : public VmService {
 public:
  // The references must outlast the service.
  struct Parts {
    store::Store store;
    // Returns the settings. It is a function so that only the calls that need the settings read them.
    std::function<const store::Settings&()> settings;
    Audience audience;
    Admission& admission;
    Catalog& catalog;
    Ownership& ownership;
    Metrics& metrics;
    Engines engines;
  };

  explicit LocalService(Parts parts) : parts_(std::move(parts)) {}

  std::optional<vm::VmId> find_vm(const std::string& word) override { return parts_.ownership.find(word); }
  VmInfo describe_vm(const vm::VmId& id) override { return VmInfo::of(load_vm(id)); }
  Document inspect_vm(const vm::VmId& id) override { return describe_fully(store(), load_vm(id)); }
  std::vector<VmInfo> list_vms(Listing listing, Progress& progress) override;
  std::vector<vm::VmId> list_vm_ids() override { return vm::list_vm_ids(store()); }
  std::string read_console(const vm::VmId& id) override;
  void flush_denials(const vm::VmId& id) override;
  std::vector<vm::VmStats> measure_vms(const std::vector<vm::VmId>& ids, Milliseconds interval) override;

  Source resolve_source(const std::string& word) override;
  std::unique_ptr<NewVms> start(const Source& source, const StartRequest& request,
                                Progress& progress) override;
  std::unique_ptr<PinnedSource> pin(const Source& source, bool for_cold_boot) override;
  uint64_t count_cores() override;

  agent::Connector connector_for(const vm::VmId& id) override;
  void pause(const vm::VmId& id) override;
  void resume(const vm::VmId& id, Progress& progress) override { resume(id, std::nullopt, progress); }
  void change_lifetime(const vm::VmId& id, const vm::LifetimeChange& change) override;
  void amend(const vm::VmId& id, const vm::Amendment& amendment) override;
  void reset(const vm::VmId& id, const std::optional<store::Entry>& source, Progress& progress) override;
  void remove(const std::vector<vm::VmId>& ids, Progress& progress) override;

  vm::Snapshot snapshot(const vm::VmId& id, const std::optional<std::string>& name,
                        const vm::SnapshotOptions& options, Progress& progress) override;
  store::RecordId recover_disk(const vm::VmId& id, const std::string& mount_path,
                               const std::optional<std::string>& name, Progress& progress) override;
  store::RecordId squash(const store::RecordId& id, const std::optional<std::string>& name,
                         Progress& progress) override;
  store::RecordId pull(const PullRequest& request, Progress& progress) override;
  build::Result build(const build::Spec& spec, const build::Options& options, build::Tree& context,
                      build::Observer& observer, Progress& progress) override;

  std::optional<store::Entry> look_up(const std::string& word, Lookup lookup) override;
  Records list_records(bool with_images) override;
  store::NamesByRecord list_names() override { return parts_.catalog.names(); }
  std::vector<std::optional<store::Removal>> plan_removals(const std::vector<std::string>& refs) override {
    return parts_.catalog.plan_removals(refs);
  }
  void remove_records(const std::vector<store::Removal>& removals) override {
    parts_.catalog.remove(removals);
  }

  // The calls below are for a server, which runs on the same host as its VMs.

  // Waits for any move of the VM to end, and returns the VM's record, whatever its state. In a service for
  // clients, a missing VM throws kNotHere.
  vm::VmRecord load_vm(const vm::VmId& id);
  // The records of all VMs that this host owns, hidden ones too.
  std::vector<vm::VmRecord> list_vm_records();

  std::unique_ptr<LocalVms> start_here(const vm::StartSource& source, const StartRequest& request,
                                       Progress& progress);
  // Starts a VM for the server's own use, whose spec has the label kHiddenLabel. The VM is not entered in
  // etcd.
  vm::NewVms start_hidden(const store::Entry& source, const vm::VmSpec& spec, Progress& progress);
  // Takes and publishes a fork point: a snapshot from which any node can start forks of the VM. The VM's
  // network limit applies to those forks, whatever their own spec says.
  ForkPoint make_fork_point(const vm::VmId& id, bool for_cold_boot, Progress& progress);
  // Removes a fork point, unless somebody has named it meanwhile. Throws kUsage for a snapshot that is not a
  // fork point.
  void remove_fork_point(const store::RecordId& snapshot);

  // Connects to the guest's agent, and wakes a VM that is asleep if there is room for it.
  UniqueFd connect(const vm::VmId& id);
  // Resumes a VM that is asleep, if there is room for it. A VM in any other state is left alone.
  void wake(const vm::VmId& id);
  // Resumes a paused VM. If `ttl` is given, it becomes the VM's time to live, counted from when the VM runs.
  void resume(const vm::VmId& id, std::optional<Milliseconds> ttl, Progress& progress);
  // Replaces the network limit of a VM, and saves `egress`, the client's own wording of the limit, in the
  // VM's profile.
  void change_limit(const vm::VmId& id, const net::Policy& limit, const vm::Egress& egress);
  // Pulls an image into this host's store, and neither names nor publishes it.
  store::RecordId fetch(store::Workspace& workspace, const PullRequest& request, Progress& progress);

  // The machine that a VM gets if it is started from this record with that shape. Only the CPUs and the
  // memory are filled in.
  [[nodiscard]] store::Machine size_of_machine(const vm::Shape& shape, const store::Record& source) const;

  [[nodiscard]] const store::Store& store() const { return parts_.store; }
  [[nodiscard]] const store::Settings& settings() const { return parts_.settings(); }
  [[nodiscard]] bool is_for_clients() const { return parts_.audience == Audience::kClients; }
  [[nodiscard]] Admission& admission() const { return parts_.admission; }
  [[nodiscard]] Catalog& catalog() const { return parts_.catalog; }
  [[nodiscard]] Ownership& ownership() const { return parts_.ownership; }
  [[nodiscard]] Metrics& metrics() const { return parts_.metrics; }

 private:
  // Like load_vm, for a caller that already holds the VM's ownership lock.
  [[nodiscard]] vm::VmRecord observe(const vm::VmId& id) const;
  vm::VmSpec prepare_spec(vm::VmSpec spec);
  // The memory of each service that a VM from this source and spec gets.
  std::vector<uint64_t> memory_of_services(const vm::StartSource& source, const vm::VmSpec& spec);
  uint64_t memory_of_each(const vm::StartSource& source, const vm::Shape& shape);
  // Admits guests with these sizes of memory, and those of the VM's services that do not run.
  Admission::Ticket admit_with_services(const vm::VmRecord& record, std::vector<uint64_t> sizes);
  // Admits and claims a paused VM, and calls `run`. Does nothing unless `is_wanted` accepts the VM's record.
  void admit_and_resume(const vm::VmId& id, bool (*is_wanted)(const vm::VmRecord&),
                        const std::function<void()>& run);
  void publish(const store::RecordId& id, const std::optional<std::string>& name);

  const Parts parts_;
  // Keeps two requests that want the same paused VM from both being admitted, and keeps two changes of a VM's
  // network limit from leaving its profile at odds with the limit. It is taken before Ownership::lock.
  VmMutexes request_mutexes_;
};

// Whether the record is a snapshot that LocalService::make_fork_point took.
bool is_fork_point(const store::Record& record);

// Makes the service for the operator's commands, which has the state directory's own catalog, no cluster and
// no admission limits.
std::unique_ptr<VmService> make_operator_service(const store::Store& store,
                                                 std::function<const store::Settings&()> settings,
                                                 Engines engines);

}  // namespace aenv::service
