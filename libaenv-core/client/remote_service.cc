#include "client/remote_service.h"

#include <algorithm>
#include <thread>

#include "base/id_prefix.h"
#include "base/parallel.h"
#include "base/text.h"
#include "http/query.h"
#include "http/status.h"

namespace aenv::client {
namespace {

using service::Found;
using service::Lookup;
using service::MakeRecordBody;
using service::VmInfo;
using vm::VmId;

constexpr size_t kMaxMeasuredAtOnce = 64;
constexpr Milliseconds kReconnectPause{200};
// How long a reconnection keeps trying while the server is down or overloaded. This is enough for a gateway
// to be replaced, or for a VM to move to another node.
constexpr std::chrono::seconds kMaxOutage{20};

// Connects to a remote VM's agent, as vm::connector_for does to a local one. The first call throws on any
// failure. Later calls return no socket while the VM is paused or the server is briefly unavailable, so that
// the caller tries again.
class Reconnector {
 public:
  Reconnector(Relay& relay, const VmId& id) : relay_(&relay), target_(path_of(id) + "/agent") {}

  UniqueFd operator()() {
    if (!connected_) {
      UniqueFd socket = relay_->upgrade(target_, service::kAgentProtocol);
      connected_ = Clock::now();
      return socket;
    }
    std::this_thread::sleep_for(kReconnectPause);
    try {
      const Milliseconds age = std::chrono::floor<Milliseconds>(Clock::now() - *connected_);
      UniqueFd socket =
          relay_->upgrade(fmt::format("{}?again={}", target_, age.count()), service::kAgentProtocol);
      give_up_ = Deadline::never();
      return socket;
    } catch (const Error& error) {
      if (!error.is_temporary() || give_up_.passed()) throw;
      // Only an outage has a time limit, because a VM may stay paused for as long as its user likes.
      const bool is_outage = http::is_server_failure(error) || error.code() == ErrorCode::kOverloaded;
      give_up_ = is_outage ? std::min(give_up_, Deadline::after(kMaxOutage)) : Deadline::never();
      return {};
    }
  }

 private:
  Relay* relay_;
  std::string target_;
  std::optional<Clock::time_point> connected_;
  Deadline give_up_ = Deadline::never();
};

template <typename Result>
Result make_record(Relay& relay, const std::string& target, const MakeRecordBody& body, Progress& progress) {
  if (body.name) store::check_name(*body.name);
  progress.begin("storing", 0, Progress::Unit::kItems);
  return relay.send<Result>("POST", target, body, progress);
}

}  // namespace

std::optional<VmId> RemoteService::find_vm(const std::string& word) {
  return relay_.get<Found<VmId>>("/aenv/find-vm?word=" + http::escape(word)).value;
}

VmInfo RemoteService::describe_vm(const VmId& id) { return relay_.get<VmInfo>(path_of(id)); }

Document RemoteService::inspect_vm(const VmId& id) {
  return relay_.get<Document>(path_of(id) + "/description");
}

// `listing` is ignored, because a node always cleans up before it lists its VMs.
std::vector<VmInfo> RemoteService::list_vms(service::Listing /*listing*/, Progress& /*progress*/) {
  const auto listed = relay_.get<std::vector<VmInfo>>("/aenv/vms");
  // Sort by age and drop duplicates. A gateway concatenates the lists of its nodes, and a VM that is moving
  // may be listed by two of them.
  std::map<std::pair<std::string_view, VmId>, const VmInfo*> by_age;
  for (const VmInfo& info : listed) by_age.try_emplace({info.created, info.id}, &info);
  std::vector<VmInfo> vms;
  for (const auto& [age, info] : by_age) vms.push_back(*info);
  return vms;
}

std::vector<VmId> RemoteService::list_vm_ids() {
  std::vector<VmId> ids;
  for (const VmInfo& info : list_vms(service::Listing::kAsFound, no_progress())) ids.push_back(info.id);
  return ids;
}

std::string RemoteService::read_console(const VmId& id) {
  return relay_.get<std::string>(path_of(id) + "/console");
}

void RemoteService::flush_denials(const VmId& id) { relay_.send("POST", path_of(id) + "/denials"); }

std::vector<vm::VmStats> RemoteService::measure_vms(const std::vector<VmId>& ids, Milliseconds interval) {
  std::vector<vm::VmStats> all(ids.size());
  for_each_in_parallel(ids.size(), kMaxMeasuredAtOnce, [&](size_t i, const std::stop_token&) {
    try {
      all[i] = relay_.send<vm::VmStats>("POST", path_of(ids[i]) + "/stats", service::MeasureBody{interval});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
  });
  return all;
}

service::Source RemoteService::resolve_source(const std::string& word) {
  const auto id = find_vm(word);
  // A full lookup of a REF may query the repository, which is slow. So if the word names a VM and cannot be
  // the prefix of an ID, it is looked up only as a name.
  return choose_source(word, id,
                       look_up(word, id && !may_be_id_prefix(to_lower(word)) ? Lookup::kName : Lookup::kRef));
}

uint64_t RemoteService::count_cores() { return std::max<uint64_t>(relay_.get<uint64_t>("/aenv/cores"), 1); }

agent::Connector RemoteService::connector_for(const VmId& id) { return Reconnector(relay_, id); }

void RemoteService::pause(const VmId& id) { relay_.send("POST", path_of(id) + "/pause"); }

void RemoteService::resume(const VmId& id, Progress& progress) {
  relay_.send("POST", path_of(id) + "/resume", {}, progress);
}

void RemoteService::change_lifetime(const VmId& id, const vm::LifetimeChange& change) {
  relay_.send("POST", path_of(id) + "/lifetime", change);
}

void RemoteService::amend(const VmId& id, const vm::Amendment& amendment) {
  relay_.send("POST", path_of(id) + "/amendments", amendment);
}

void RemoteService::reset(const VmId& id, const std::optional<store::Entry>& source, Progress& progress) {
  relay_.send("POST", path_of(id) + "/reset",
              MakeRecordBody{.source = source ? std::optional(source->id) : std::nullopt}, progress);
}

void RemoteService::remove(const std::vector<VmId>& ids, Progress& progress) {
  std::vector<std::optional<Error>> errors(ids.size());
  for_each_in_parallel(ids.size(), kMaxVmRequestsAtOnce, [&](size_t i, const std::stop_token&) {
    try {
      relay_.send("DELETE", path_of(ids[i]), {}, progress);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) errors[i] = error;
    }
  });
  for (const auto& error : errors) {
    if (error) throw Error(*error);
  }
}

vm::Snapshot RemoteService::snapshot(const VmId& id, const std::optional<std::string>& name,
                                     const vm::SnapshotOptions& options, Progress& progress) {
  return make_record<vm::Snapshot>(
      relay_, path_of(id) + "/snapshots",
      {.name = name, .sync_guest = options.sync_guest, .secret_values = options.secret_values}, progress);
}

store::RecordId RemoteService::recover_disk(const VmId& id, const std::string& mount_path,
                                            const std::optional<std::string>& name, Progress& progress) {
  return make_record<store::RecordId>(relay_, path_of(id) + "/recovery",
                                      {.name = name, .mount_path = mount_path}, progress);
}

store::RecordId RemoteService::squash(const store::RecordId& id, const std::optional<std::string>& name,
                                      Progress& progress) {
  return make_record<store::RecordId>(relay_, "/aenv/squashes", {.name = name, .source = id}, progress);
}

store::RecordId RemoteService::pull(const service::PullRequest& request, Progress& progress) {
  progress.begin("pulling", 0, Progress::Unit::kItems);
  return relay_.send<store::RecordId>("POST", "/aenv/pulls", request, progress);
}

std::optional<store::Entry> RemoteService::look_up(const std::string& word, Lookup lookup) {
  const std::string_view as = service::kLookupWords.at(static_cast<size_t>(lookup));
  return relay_
      .get<Found<store::Entry>>(fmt::format("/aenv/find-record?word={}&as={}", http::escape(word), as))
      .value;
}

service::Records RemoteService::list_records(bool with_images) {
  return relay_.get<service::Records>(with_images ? "/aenv/records?images=1" : "/aenv/records");
}

store::NamesByRecord RemoteService::list_names() {
  const auto names = relay_.get<service::NameList>("/aenv/names");
  return {names.begin(), names.end()};
}

std::vector<std::optional<store::Removal>> RemoteService::plan_removals(
    const std::vector<std::string>& refs) {
  auto removals =
      relay_.send<std::vector<std::optional<store::Removal>>>("POST", "/aenv/removals/plan", refs);
  if (removals.size() != refs.size())
    fail(ErrorCode::kDamaged, "{} has not answered for every REF", relay_.url());
  return removals;
}

void RemoteService::remove_records(const std::vector<store::Removal>& removals) {
  relay_.send("POST", "/aenv/removals", removals);
}

}  // namespace aenv::client
