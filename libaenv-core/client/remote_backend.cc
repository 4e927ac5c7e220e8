#include <thread>

#include "base/id_prefix.h"
#include "base/parallel.h"
#include "base/text.h"
#include "client/backend.h"
#include "client/remote_start.h"
#include "client/backpressure.h"
#include "client/wire.h"
#include "http/query.h"

namespace aenv::client {
namespace {

using vm::VmId;
using vm::VmRecord;

constexpr size_t kMaxMeasuredAtOnce = 64;
constexpr Milliseconds kReconnectPause{200};
// For a gateway to be replaced, or a VM to arrive on another node.
constexpr std::chrono::seconds kLongestOutage{20};

// As vm::connector_for, and it also waits out a server that is away for a moment.
class Reconnector {
 public:
  Reconnector(Relay& relay, const VmId& id) : relay_(&relay), target_(path_of(id) + "/agent") {}

  UniqueFd operator()() {
    if (std::exchange(first_, false)) return relay_->upgrade(target_, kAgentProtocol);
    std::this_thread::sleep_for(kReconnectPause);
    try {
      UniqueFd socket = relay_->upgrade(target_ + "?again=1", kAgentProtocol);
      give_up_ = Deadline::never();
      return socket;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kRetry || give_up_.passed()) throw;
      const bool is_paused = error.error_number() == 0;
      give_up_ = is_paused ? Deadline::never() : std::min(give_up_, Deadline::after(kLongestOutage));
      return {};
    }
  }

 private:
  Relay* relay_;
  std::string target_;
  bool first_ = true;
  Deadline give_up_ = Deadline::never();
};

class RemoteBackend final : public Backend {
 public:
  explicit RemoteBackend(const Login& login) : relay_(login) {}

  std::optional<VmId> try_resolve_vm(const std::string& word) override {
    return read(relay_.get("/aenv/find?vm=" + http::escape(word)), [](const Json& reply) {
      return reply.at("id").is_null() ? std::nullopt : std::optional(decode_vm_id(reply["id"]));
    });
  }
  VmRecord load_vm(const VmId& id) override { return read(relay_.get(path_of(id)), decode_vm); }
  std::vector<VmRecord> list_vms() override {
    std::vector<VmRecord> vms = read_each(relay_.get("/aenv/vms"), decode_vm);
    // One that is moving may be listed by two nodes.
    std::ranges::sort(vms, {}, [](const VmRecord& vm) { return std::tie(vm.created, vm.id, vm.state); });
    const auto twins = std::ranges::unique(vms, {}, &VmRecord::id);
    vms.erase(twins.begin(), twins.end());
    return vms;
  }
  std::vector<VmRecord> list_wanted_vms(Progress& /*progress*/) override { return list_vms(); }
  std::vector<VmId> list_vm_ids() override {
    std::vector<VmId> ids;
    for (const VmRecord& vm : list_vms()) ids.push_back(vm.id);
    return ids;
  }
  Json inspect_vm(const VmId& id) override { return relay_.get(path_of(id) + "/description"); }
  std::string read_console(const VmId& id) override {
    return read(relay_.get(path_of(id) + "/console"),
                [](const Json& reply) { return decode_bytes(reply.at("text").get<std::string>()); });
  }
  std::vector<vm::VmStats> measure_vms(const std::vector<VmRecord>& vms,
                                            Milliseconds interval) override {
    std::vector<vm::VmStats> all(vms.size());
    for_each_in_parallel(vms.size(), kMaxMeasuredAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        const Json request{{"interval_ms", interval.count()}};
        all[i] = read(relay_.send("POST", path_of(vms[i].id) + "/stats", request), decode_stats);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kNotFound) throw;
      }
    });
    return all;
  }

  vm::Source resolve_source(const std::string& word) override {
    const auto vm = try_resolve_vm(word);
    // A search for any other meaning may ask the repository.
    const Meaning record = look_up(word, vm && !may_be_id_prefix(to_lower(word)));
    if (!vm && !record.entry) throw vm::no_such_source(word);
    if (!vm) return *record.entry;
    if (!record.entry) return *vm;
    fail(ErrorKind::kUsage, "'{}' is ambiguous: VM {}, or image or snapshot {}; give the ID", word,
         vm->text(), record.entry->id.short_hex());
  }
  std::unique_ptr<NewVms> start_vms(const vm::Source& source, const vm::StartOptions& options,
                                    Progress& progress) override {
    try {
      if (const auto* id = std::get_if<VmId>(&source)) return fork_remotely(relay_, *id, options, progress);
    } catch (const Error& error) {
      if (error.error_number() != kNoRoom) throw;
    }
    return pin(source, options.cold)->start(options, progress);
  }
  std::unique_ptr<Origin> pin(const vm::Source& source, bool cold) override {
    if (const auto* id = std::get_if<VmId>(&source)) return pin_remotely(relay_, load_vm(*id), cold);
    return pin_remotely(relay_, std::get<store::Entry>(source).id);
  }
  uint64_t count_cores() override {
    return read(relay_.get("/aenv/server"),
                [](const Json& reply) { return std::max(reply.at("cores").get<uint64_t>(), uint64_t{1}); });
  }

  agent::Connector connector_for(const VmId& id) override { return Reconnector(relay_, id); }

  void pause_vm(const VmId& id) override { relay_.send("POST", path_of(id) + "/pause"); }
  void resume_vm(const VmId& id, Progress& progress) override {
    relay_.send("POST", path_of(id) + "/resume", Json::object(), progress);
  }
  void change_lifetime(const VmId& id, const vm::LifetimeChange& change) override {
    relay_.send("POST", path_of(id) + "/lifetime", change);
  }
  void remove_vms(const std::vector<VmId>& ids, Progress& progress) override {
    remove_remotely(relay_, ids, progress);
  }

  store::RecordId recover_disk(const VmId& id, const vm::RecoveryOptions& options,
                               Progress& progress) override {
    const Json request{{"path", encode_bytes(options.mount_path)}};
    return read(make(path_of(id) + "/recovery", request, options.name, progress), id_in);
  }
  vm::Snapshot create_snapshot(const VmId& id, const vm::SnapshotOptions& options,
                                    Progress& progress) override {
    return read(
        make(path_of(id) + "/snapshots", {{"sync", options.sync_guest}}, options.name, progress),
        [](const Json& reply) -> vm::Snapshot {
          return {id_in(reply), reply.at("pause_ms"), reply.at("memory_bytes"), reply.at("disk_bytes")};
        });
  }
  store::RecordId squash_snapshot(const store::Entry& entry, const std::optional<std::string>& name,
                                  Progress& progress) override {
    return read(make("/aenv/squashes", {{"id", entry.id}}, name, progress), id_in);
  }

  store::Entry resolve(const std::string& ref) override {
    auto entry = look_up(ref).entry;
    if (!entry) throw store::no_such_ref(ref);
    return std::move(*entry);
  }
  bool is_ref(const std::string& word) override {
    try {
      return look_up(word).entry.has_value();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
      return true;  // it cannot be read, but is there to be removed
    }
  }
  bool is_name(const std::string& word) override { return look_up(word).is_name; }
  std::optional<store::Record> find_record(const store::RecordId& id) override {
    auto entry = look_up(id.hex()).entry;
    return entry ? std::optional(std::move(entry->record)) : std::nullopt;
  }
  Records list_records(bool with_images) override {
    Records records = read(relay_.get("/aenv/records"), [&](const Json& reply) -> Records {
      return {read_each(reply.at("entries"), decode_entry), reply.at("problems")};
    });
    if (!with_images)
      std::erase_if(records.entries, [](const store::Entry& entry) { return !entry.record.is_snapshot(); });
    std::ranges::sort(records.entries, {}, [](const store::Entry& entry) {
      return std::tuple(entry.record.is_snapshot(), std::string_view(entry.record.origin.created), entry.id);
    });
    return records;
  }
  store::NamesByRecord list_names() override {
    return read(relay_.get("/aenv/names"), [](const Json& reply) {
      store::NamesByRecord names;
      for (const Json& item : reply) item.at("names").get_to(names[id_in(item)]);
      return names;
    });
  }
  std::vector<store::Removal> plan_removals(const std::vector<std::string>& refs) override {
    return read(relay_.send("POST", "/aenv/removals/plan", {{"refs", refs}}),
                [&](const Json& reply) { return read_each(reply.at("removals"), decode_removal); });
  }
  void carry_out(const std::vector<store::Removal>& removals) override {
    Json list = Json::array();
    for (const store::Removal& removal : removals) list.push_back(encode_removal(removal));
    relay_.send("POST", "/aenv/removals", {{"removals", list}});
  }

 private:
  struct Meaning {
    std::optional<store::Entry> entry;
    bool is_name = false;
  };

  static store::RecordId id_in(const Json& reply) { return reply.at("id"); }

  template <typename Decode>
  std::invoke_result_t<Decode, const Json&> read(const Json& reply, Decode&& decode) {
    return decoding("the reply of " + relay_.url(), [&] { return decode(reply); });
  }

  template <typename T>
  std::vector<T> read_each(const Json& list, T (*decode)(const Json&)) {
    std::vector<T> items;
    for (const Json& item : list) items.push_back(read(item, decode));
    return items;
  }

  Meaning look_up(const std::string& ref, bool as_name = false) {
    return read(
        relay_.get("/aenv/find?ref=" + http::escape(ref) + (as_name ? "&name=1" : "")),
        [](const Json& reply) {
          return reply.at("id").is_null() ? Meaning() : Meaning{decode_entry(reply), reply.at("is_name")};
        });
  }

  // Asks for a new image or snapshot.
  Json make(const std::string& target, Json request, const std::optional<std::string>& name,
            Progress& progress) {
    if (name) store::check_name(*name);
    if (name) request["name"] = *name;
    progress.begin("storing", 0, Progress::Unit::kItems);
    return relay_.send("POST", target, request, progress);
  }

  Relay relay_;
};

}  // namespace

std::unique_ptr<Backend> remote_backend(const Login& login) { return std::make_unique<RemoteBackend>(login); }

}  // namespace aenv::client
