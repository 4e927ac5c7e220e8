#pragma once

#include <memory>

#include "guest/protocol/session.h"
#include "vm/ops/copy.h"
#include "vm/ops/disk_copy.h"
#include "vm/ops/snapshot.h"
#include "vm/ops/start.h"
#include "vm/ops/stats.h"
#include "storage/store/removal.h"

// What the commands work on: a state directory here, or a node or cluster through its API.
namespace aenv::client {

// As vm::NewVms: unless they are kept, they are removed when this object or this process ends.
class NewVms {
 public:
  virtual ~NewVms() = default;
  [[nodiscard]] virtual std::vector<vm::VmId> ids() const = 0;
  virtual void keep() = 0;
  // As the destructor does, but failures and warnings are told.
  virtual void remove(Progress& progress) = 0;
};

// A source as it was at one instant, whatever becomes of its name or its VM. Thread-safe.
class Origin {
 public:
  virtual ~Origin() = default;
  virtual std::unique_ptr<NewVms> start(const vm::StartOptions& options, Progress& progress) = 0;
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

  virtual std::optional<vm::VmId> try_resolve_vm(const std::string& word) = 0;
  vm::VmId resolve_vm(const std::string& word);
  virtual vm::VmRecord load_vm(const vm::VmId& id) = 0;
  virtual std::vector<vm::VmRecord> list_vms() = 0;
  // The same, once those that are abandoned or overdue have been removed.
  virtual std::vector<vm::VmRecord> list_wanted_vms(Progress& progress) = 0;
  virtual std::vector<vm::VmId> list_vm_ids() = 0;
  virtual Json inspect_vm(const vm::VmId& id) = 0;
  virtual std::string read_console(const vm::VmId& id) = 0;
  virtual std::vector<vm::VmStats> measure_vms(const std::vector<vm::VmRecord>& vms,
                                                    Milliseconds interval) = 0;

  virtual vm::Source resolve_source(const std::string& word) = 0;
  virtual std::unique_ptr<NewVms> start_vms(const vm::Source& source,
                                            const vm::StartOptions& options, Progress& progress) = 0;
  // With `cold`, for starts that will boot its disk.
  virtual std::unique_ptr<Origin> pin(const vm::Source& source, bool cold) = 0;
  // How many guests can be busy at once.
  virtual uint64_t count_cores() = 0;

  // Its first call connects, or throws.
  virtual agent::Connector connector_for(const vm::VmId& id) = 0;
  vm::Guest reach(const vm::VmId& id) { return {load_vm(id), connector_for(id)}; }

  virtual void pause_vm(const vm::VmId& id) = 0;
  virtual void resume_vm(const vm::VmId& id, Progress& progress) = 0;
  virtual void change_lifetime(const vm::VmId& id, const vm::LifetimeChange& change) = 0;
  virtual void remove_vms(const std::vector<vm::VmId>& ids, Progress& progress) = 0;

  virtual store::RecordId recover_disk(const vm::VmId& id, const vm::RecoveryOptions& options,
                                       Progress& progress) = 0;
  virtual vm::Snapshot create_snapshot(const vm::VmId& id, const vm::SnapshotOptions& options,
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
