#include "vm/ops/launcher.h"

#include <sys/socket.h>

#include "base/damage.h"
#include "base/parallel.h"
#include "base/rpc.h"
#include "base/shared_process.h"
#include "base/socket.h"
#include "base/timeline.h"
#include "storage/cache/source_access.h"
#include "vm/model/claim.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/integrity.h"
#include "vm/ops/removal.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

constexpr std::string_view kPeer = "the VM's supervisor";

// Whether a pool's member still has its record and undamaged layers. A layer may have been damaged while the
// member waited in its pool.
bool is_sound(const store::Store& store, const VmId& member) try {
  const auto record = VmFolder(store, member).read();
  if (record) verify_published_layers(record->checkpoint.all_layers(), store);
  return record.has_value();
} catch (const Error& error) {
  if (!is_damage(error)) throw;
  return false;
}

}  // namespace

UniqueFd spawn_supervisor(const store::Store& store, const VmRecord& record, FileLock lock,
                          const LaunchPlan& plan) {
  auto [ours, theirs] = make_socket_pair();
  send_message(ours.get(), Document::of(plan).json(), kPeer, Deadline::never());
  const UniqueFd log = open_file(VmFolder(store, record.id).console_log(), O_WRONLY | O_CREAT | O_APPEND);
  static_assert(kStarterFd == 3 && kVmLockFd == 4);
  SpawnOptions options{.program = companion("aenv-supervisor"),
                       .arguments = {"--state-dir", store.root(), record.id.text()},
                       .fds = {-1, -1, log.get(), theirs.get(), lock.fd()}};
  // A pool's member, or a VM that is being woken, may belong to another job than the caller's, such as
  // another CI job. Its supervisor is spawned as a shared process, so that it does not end with the caller's
  // job.
  if (record.pool.empty() && !plan.waking) {
    spawn_detached(options);
  } else {
    spawn_shared(with_own_path(std::move(options)));
  }
  return std::move(ours);
}

// This needs no deadline, because the supervisor has a timeout on each of its own waits.
std::vector<Timeline::Step> await_supervisor(int socket) {
  using Steps = std::vector<Timeline::Step>;
  return receive_result(socket, kPeer, Deadline::never()).as<Steps>("the supervisor's reply");
}

bool is_guest_failure(const Error& error) {
  return error.code() == ErrorCode::kNoAnswer || error.code() == ErrorCode::kDisconnected ||
         error.code() == ErrorCode::kVmmRefused;
}

NewVms::~NewVms() {
  try {
    std::vector<VmId> all;
    for (const Started& vm : vms_) all.push_back(vm.id);
    if (!all.empty()) remove_vms(store_, all);
  } catch (const std::exception&) {
    // The failure can be ignored, because each supervisor removes its VM when its socket closes.
  }
}

void NewVms::begin(const store::Workspace& workspace, const VmRecord& record, const LaunchPlan& plan) {
  const VmFolder draft(store_, workspace.folder() / record.id.text());
  make_directories(draft.path());
  FileLock lock = FileLock::acquire(draft.lock_file(), LockMode::kExclusive);
  draft.layers().link_from(LayerPlace(store_, workspace.folder()), record.checkpoint);
  draft.write(record, Durability::kCrash);
  claim_new_vm(draft, record.id);
  FileLock owner_lock = take_owner_lock(store_, draft);
  ScopeExit forget([&] { unlist_owner_lock(store_, record.id); });
  register_vm(store_, draft, record);
  forget.dismiss();
  vms_.push_back({record.id, {}, std::move(owner_lock), record.name});
  vms_.back().socket = spawn_supervisor(store_, record, std::move(lock), plan);
}

void NewVms::start(const store::Workspace& workspace, const std::vector<VmRecord>& records,
                   const LaunchPlan& plan, Progress& progress) {
  raise_descriptor_limit();
  remove_abandoned_vms(store_, list_abandoned_vms(store_), progress);
  verify_for_start(records.front().checkpoint, LayerPlace(store_, workspace.folder()), plan);
  step_done("checking the layers");
  // Starting more VMs at once would finish no sooner, and would make each start slower and more likely to
  // time out.
  const size_t max_at_once = 2 * count_cpus();
  progress.begin(records.front().checkpoint.needs_boot() ? "booting" : "starting",
                 records.size() > 1 ? records.size() : 0, Progress::Unit::kItems);
  std::vector<pollfd> waiting;
  Clock::time_point last_begun;
  std::vector<Timeline::Step> last_steps;
  for (auto next = records.begin(); next != records.end() || !waiting.empty();) {
    for (; next != records.end() && waiting.size() < max_at_once; ++next) {
      last_begun = Clock::now();
      begin(workspace, *next, plan);
      waiting.push_back({vms_.back().socket.get(), POLLIN, 0});
    }
    poll_until(waiting, Deadline::never());
    for (const pollfd& entry : waiting) {
      if (entry.revents == 0) continue;
      auto steps = await_supervisor(entry.fd);
      if (entry.fd == vms_.back().socket.get()) last_steps = std::move(steps);
    }
    progress.advance(std::erase_if(waiting, [](const pollfd& entry) { return entry.revents != 0; }));
  }
  if (records.size() > 1) step_done("starting VMs, until it was the last one's turn", last_begun);
  steps_done(last_steps);
}

bool NewVms::adopt(const VmId& member, const VmRecord& record) {
  if (!is_sound(store_, member)) return false;
  UniqueFd socket = try_connect_unix(VmFolder(store_, member).control_socket());
  if (!socket) return false;
  const Adopt request{record.name, record.created,        record.labels,  record.lifetime,
                      record.kept, cache::known_access(), record.replaces};
  try {
    const Document reply = call_supervisor(socket.get(), encode_request(request), Deadline::never());
    if (!reply.as<Adopt::Reply>("the supervisor's reply")) return false;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDisconnected) return false;
    throw;
  }
  vms_.push_back({member, std::move(socket), take_owner_lock(store_, {store_, member}), record.name});
  return true;
}

void NewVms::add_services(NewVms services) {
  size_t owner = 0;
  for (Started& service : std::exchange(services.vms_, {})) {
    service.service_of = vms_.at(owner++).id;
    vms_.push_back(std::move(service));
  }
}

std::vector<VmId> NewVms::ids() const {
  std::vector<VmId> ids;
  for (const Started& vm : vms_) {
    if (!vm.service_of) ids.push_back(vm.id);
  }
  return ids;
}

std::vector<VmId> NewVms::service_ids() const {
  std::vector<VmId> ids;
  for (const Started& vm : vms_) {
    if (vm.service_of) ids.push_back(vm.id);
  }
  return ids;
}

std::vector<NewVms> NewVms::split() {
  std::vector<NewVms> each;
  each.reserve(vms_.size());
  std::map<VmId, NewVms*> by_id;
  for (Started& vm : std::exchange(vms_, {})) {
    NewVms* group = vm.service_of ? by_id.at(*vm.service_of) : by_id[vm.id] = &each.emplace_back(store_);
    group->vms_.push_back(std::move(vm));
  }
  return each;
}

void NewVms::keep_services() {
  NewVms services(store_);
  const auto first = std::ranges::find_if(vms_, [](const Started& vm) { return vm.service_of.has_value(); });
  std::move(first, vms_.end(), std::back_inserter(services.vms_));
  vms_.erase(first, vms_.end());
  if (!services.vms_.empty()) services.keep();
}

void NewVms::keep() {
  std::map<VmId, std::string> names;
  for (const Started& vm : vms_) {
    remove_owner_lock(store_, vm.id);
    names[vm.id] = vm.name;
  }
  // The sync also keeps a power cut from bringing the owner locks back. If we are killed before we send "k"
  // below, the supervisors still remove the VMs.
  sync_new_vms(store_, names);
  step_done("syncing the VM's record");
  for (const Started& vm : std::exchange(vms_, {})) ::send(vm.socket.get(), "k", 1, MSG_NOSIGNAL);
}

}  // namespace aenv::vm
