#pragma once

#include <memory>

#include "agent/session.h"
#include "sandbox/copy.h"
#include "sandbox/disk_copy.h"
#include "sandbox/snapshot.h"
#include "sandbox/start.h"
#include "sandbox/stats.h"
#include "store/removal.h"

// What the commands work on: a state directory here, or a node or cluster through its API.
namespace aenv::client {

// As sandbox::NewVms: unless they are kept, they are removed when this object or this process ends.
class NewVms {
 public:
  virtual ~NewVms() = default;
  [[nodiscard]] virtual std::vector<sandbox::VmId> ids() const = 0;
  virtual void keep() = 0;
  // As the destructor does, but failures and warnings are told.
  virtual void remove(Progress& progress) = 0;
};

// A source as it was at one instant, whatever becomes of its name or its VM. Thread-safe.
class Origin {
 public:
  virtual ~Origin() = default;
  virtual std::unique_ptr<NewVms> start(const sandbox::StartOptions& options, Progress& progress) = 0;
};

struct Records {
  std::vector<store::Entry> entries;  // images and then snapshots, each oldest first
  std::vector<std::string> problems;  // with those that cannot be read
};

// Each call means what that of the same name does in sandbox/ or store/. Thread-safe. It must outlast what
// it returns.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::optional<sandbox::VmId> try_resolve_vm(const std::string& word) = 0;
  sandbox::VmId resolve_vm(const std::string& word);
  virtual sandbox::VmRecord load_vm(const sandbox::VmId& id) = 0;
  virtual std::vector<sandbox::VmRecord> list_vms() = 0;
  // The same, once those that are abandoned or overdue have been removed.
  virtual std::vector<sandbox::VmRecord> list_wanted_vms(Progress& progress) = 0;
  virtual std::vector<sandbox::VmId> list_vm_ids() = 0;
  virtual Json inspect_vm(const sandbox::VmId& id) = 0;
  virtual std::string read_console(const sandbox::VmId& id) = 0;
  virtual std::vector<sandbox::VmStats> measure_vms(const std::vector<sandbox::VmRecord>& vms,
                                                    Milliseconds interval) = 0;

  virtual sandbox::Source resolve_source(const std::string& word) = 0;
  virtual std::unique_ptr<NewVms> start_vms(const sandbox::Source& source,
                                            const sandbox::StartOptions& options, Progress& progress) = 0;
  // With `cold`, for starts that will boot its disk.
  virtual std::unique_ptr<Origin> pin(const sandbox::Source& source, bool cold) = 0;
  // How many guests can be busy at once.
  virtual uint64_t count_cores() = 0;

  // Its first call connects, or throws.
  virtual agent::Connector connector_for(const sandbox::VmId& id) = 0;
  sandbox::Guest reach(const sandbox::VmId& id) { return {load_vm(id), connector_for(id)}; }

  virtual void pause_vm(const sandbox::VmId& id) = 0;
  virtual void resume_vm(const sandbox::VmId& id, Progress& progress) = 0;
  virtual void change_lifetime(const sandbox::VmId& id, const sandbox::LifetimeChange& change) = 0;
  virtual void remove_vms(const std::vector<sandbox::VmId>& ids, Progress& progress) = 0;

  virtual store::RecordId recover_disk(const sandbox::VmId& id, const sandbox::RecoveryOptions& options,
                                       Progress& progress) = 0;
  virtual sandbox::Snapshot create_snapshot(const sandbox::VmId& id, const sandbox::SnapshotOptions& options,
                                            Progress& progress) = 0;
  virtual store::RecordId squash_snapshot(const store::Entry& entry, const std::optional<std::string>& name,
                                          Progress& progress) = 0;

  virtual store::Entry resolve(const std::string& ref) = 0;
  virtual bool is_ref(const std::string& word) = 0;
  virtual bool is_name(const std::string& word) = 0;
  virtual std::optional<store::Record> find_record(const store::RecordId& id) = 0;
  virtual Records list_records(bool with_images) = 0;
  virtual store::NamesByRecord list_names() = 0;
  // One for each REF, in order.
  virtual std::vector<store::Removal> plan_removals(const std::vector<std::string>& refs) = 0;
  virtual void carry_out(const std::vector<store::Removal>& removals) = 0;
};

// `settings` is asked only by the calls that need them.
std::unique_ptr<Backend> local_backend(store::Store store, std::function<const store::Settings&()> settings);

struct Login;
std::unique_ptr<Backend> remote_backend(const Login& login);

}  // namespace aenv::client
