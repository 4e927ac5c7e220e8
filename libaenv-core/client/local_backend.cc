#include <thread>

#include "base/json.h"
#include "client/backend.h"
#include "client/description.h"
#include "vm/ops/lifecycle.h"

namespace aenv::client {
namespace {

using vm::VmId;
using vm::VmRecord;

class LocalVms final : public NewVms {
 public:
  explicit LocalVms(vm::NewVms vms) : vms_(std::move(vms)) {}

  [[nodiscard]] std::vector<VmId> ids() const override { return vms_.ids(); }
  void keep() override { vms_.keep(); }
  void remove(Progress& progress) override { vms_.remove(progress); }

 private:
  vm::NewVms vms_;
};

class LocalOrigin final : public Origin {
 public:
  LocalOrigin(const store::Store& store, const store::Settings& settings, vm::Source source, bool cold)
      : workspace_(store), settings_(settings), source_(std::move(source)) {
    if (const auto* entry = std::get_if<store::Entry>(&source_)) {
      workspace_.lease({&entry->id, 1});
      workspace_.lease_layers(entry->record.all_layers());
    } else if (const auto* id = std::get_if<VmId>(&source_)) {
      VmRecord record = vm::load_vm(store, *id);
      source_ = vm::CapturedVm{std::move(record), vm::capture_vm(workspace_, *id, cold).checkpoint,
                                    workspace_.folder()};
    }
  }

  std::unique_ptr<NewVms> start(const vm::StartOptions& options, Progress& progress) override {
    return std::make_unique<LocalVms>(
        vm::start_vms(workspace_.store(), settings_, source_, options, progress));
  }

 private:
  store::Workspace workspace_;
  const store::Settings& settings_;
  vm::Source source_;
};

class LocalBackend final : public Backend {
 public:
  LocalBackend(store::Store store, std::function<const store::Settings&()> settings)
      : store_(std::move(store)), settings_(std::move(settings)) {}

  std::optional<VmId> try_resolve_vm(const std::string& word) override {
    return vm::try_resolve_vm(store_, word);
  }
  VmRecord load_vm(const VmId& id) override { return vm::load_vm(store_, id); }
  std::vector<VmRecord> list_vms() override { return vm::list_vms(store_); }
  std::vector<VmRecord> list_wanted_vms(Progress& progress) override {
    vm::remove_abandoned_vms(store_, progress);
    return vm::remove_overdue_vms(store_, progress);
  }
  std::vector<VmId> list_vm_ids() override { return vm::list_vm_ids(store_); }
  Json inspect_vm(const VmId& id) override { return describe_fully(store_, load_vm(id)); }
  std::string read_console(const VmId& id) override {
    return read_file_if_exists(vm::VmFolder(store_, id).console_log()).value_or("");
  }
  std::vector<vm::VmStats> measure_vms(const std::vector<VmRecord>& vms,
                                            Milliseconds interval) override {
    return vm::measure_vms(store_, vms, interval);
  }

  vm::Source resolve_source(const std::string& word) override {
    return vm::resolve_source(store_, word);
  }
  std::unique_ptr<NewVms> start_vms(const vm::Source& source, const vm::StartOptions& options,
                                    Progress& progress) override {
    return std::make_unique<LocalVms>(vm::start_vms(store_, settings_(), source, options, progress));
  }
  std::unique_ptr<Origin> pin(const vm::Source& source, bool cold) override {
    return std::make_unique<LocalOrigin>(store_, settings_(), source, cold);
  }
  uint64_t count_cores() override { return std::max(std::thread::hardware_concurrency(), 1U); }

  agent::Connector connector_for(const VmId& id) override { return vm::connector_for(store_, id); }

  void pause_vm(const VmId& id) override { vm::pause_vm(store_, id); }
  void resume_vm(const VmId& id, Progress& progress) override {
    vm::resume_vm(store_, settings_(), id, progress);
  }
  void change_lifetime(const VmId& id, const vm::LifetimeChange& change) override {
    vm::change_lifetime(store_, id, change);
  }
  void remove_vms(const std::vector<VmId>& ids, Progress& progress) override {
    vm::remove_vms(store_, ids, progress);
  }

  store::RecordId recover_disk(const VmId& id, const vm::RecoveryOptions& options,
                               Progress& progress) override {
    return vm::recover_disk(store_, id, options, progress);
  }
  vm::Snapshot create_snapshot(const VmId& id, const vm::SnapshotOptions& options,
                                    Progress& progress) override {
    return vm::create_snapshot(store_, id, options, progress);
  }
  store::RecordId squash_snapshot(const store::Entry& entry, const std::optional<std::string>& name,
                                  Progress& progress) override {
    return vm::squash_snapshot(store_, entry, name, progress);
  }

  store::Entry resolve(const std::string& ref) override { return store::resolve(store_, ref); }
  bool is_ref(const std::string& word) override {
    return store::try_resolve(store_, word, ids_at_first_).has_value();
  }
  bool is_name(const std::string& word) override { return store::find_name(store_, word).has_value(); }
  std::optional<store::Record> find_record(const store::RecordId& id) override {
    return store::find_record(store_, id);
  }
  Records list_records(bool with_images) override {
    Records records;
    if (with_images) records.entries = store::list_entries(store_.images(), records.problems);
    for (store::Entry& entry : store::list_entries(store_.snapshots(), records.problems))
      records.entries.push_back(std::move(entry));
    return records;
  }
  store::NamesByRecord list_names() override { return store::list_names(store_); }
  std::vector<store::Removal> plan_removals(const std::vector<std::string>& refs) override {
    const store::NamesByRecord names = list_names();
    std::vector<store::Removal> removals;
    removals.reserve(refs.size());
    store::IdIndex ids(store_);
    for (const std::string& ref : refs) removals.push_back(store::plan_removal(store_, ref, names, ids));
    return removals;
  }
  void carry_out(const std::vector<store::Removal>& removals) override { store::carry_out(store_, removals); }

 private:
  const store::Store store_;
  const std::function<const store::Settings&()> settings_;
  store::IdIndex ids_at_first_{store_};  // for checking a command's operands, of which there may be many
};

}  // namespace

vm::VmId Backend::resolve_vm(const std::string& word) {
  const auto id = try_resolve_vm(word);
  if (!id) throw vm::no_such_vm(word);
  return *id;
}

std::unique_ptr<Backend> local_backend(store::Store store, std::function<const store::Settings&()> settings) {
  return std::make_unique<LocalBackend>(std::move(store), std::move(settings));
}

}  // namespace aenv::client
