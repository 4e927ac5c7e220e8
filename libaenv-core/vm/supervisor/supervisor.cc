// The supervisor's loop. The supervisor inherits the VM's lock and holds it until it exits, so nothing else
// writes the VM's record meanwhile. One thread handles requests, timers and failures, one at a time. It moves
// the VM between these states, and exits at any but the first two:
//
//   starting  The record names this process, so that `rm` can kill it. A VM that resumes stays "paused" in
//             its record during this step. If the step fails, a new VM is removed and a paused one remains.
//   running   `vm_` holds the guest.
//   paused    The layers and then the record were synced while the guest was stopped. If either fails, the
//             guest runs on.
//   failed    The guest, its VMM or a disk has ended. The record says why, and the disks can be salvaged.
//   removed   The VM's time ran out, its pool retired it, or its owner went away without keeping it.
//
// A supervisor may be killed at any point. Its VMM then dies with it, and other processes see a starting or
// running record whose lock is free, and call the VM lost. So a running VM's record is seldom synced, and the
// one thing that must hold is that the record never says "paused" once the guest has run beyond the stored
// checkpoint.
//
// While `starter_` is open, some command still owns or is using the VM, which therefore does not fall asleep.

#include "vm/supervisor/supervisor.h"

#include <malloc.h>

#include "base/rpc.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/timeline.h"
#include "image/lazy/dependence.h"
#include "storage/block/client.h"
#include "storage/cache/outage.h"
#include "storage/cache/saved_note.h"
#include "storage/cache/source_access.h"
#include "storage/store/catalog.h"
#include "vm/model/messages.h"
#include "vm/model/origin.h"
#include "vm/model/outage.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/compaction.h"
#include "vm/ops/hooks.h"
#include "vm/ops/pool_record.h"
#include "vm/ops/removal.h"
#include "vm/ops/services.h"
#include "vm/supervisor/idle_watch.h"
#include "vm/supervisor/live_vm.h"
#include "vm/supervisor/replacement.h"
#include "vm/supervisor/start_guard.h"
#include "vm/supervisor/timers.h"
#include "vmm/host/drivers.h"
#include "vmm/jail/enclosure.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kRequestTimeout{10};
constexpr std::chrono::minutes kPauseRetryInterval{1};
constexpr std::chrono::seconds kOutagePollInterval{1};

class Supervisor {
 public:
  Supervisor(const store::Store& store, const VmId& id, Progress& log)
      : store_(store), folder_(store, id), log_(log) {}
  void run();

 private:
  void start(const LaunchPlan& plan);
  // Waits for one event and handles it. False once there is nothing left to supervise.
  bool step();
  // Acts on the starter's byte, or on its socket closing. Returns false if it removed the VM, because the
  // starter went away without keeping it.
  bool handle_starter();
  Document answer(const Document& request);
  // Calls the `handle` for whichever of these types the request names.
  template <typename Request, typename... Others>
  Document dispatch(const std::string& name, const Document& request);
  CaptureReply handle(const Capture& request);
  Checkpoint handle(const CutDisks& request);
  NoReply handle(const NotePublished& request);
  NoReply handle(const Pause& request);
  NoReply handle(const ChangeLifetime& request);
  NoReply handle(const ChangePolicy& request);
  NoReply handle(const Amend& request);
  NoReply handle(const Replace& request);
  NoReply handle(const SetHookEnvironment& request);
  NoReply handle(const CheckHealth& request);
  bool handle(const Adopt& request);
  NoReply handle(const Retire& request);
  void pause(PauseCause cause);
  void start_clocks();
  void act_on_clocks();
  void pause_if_idle();
  [[nodiscard]] Path spare_file() const { return folder_.live() / "spare"; }
  void reserve_space_for_record() const;
  void sync_vm();
  void store_record(Durability durability);
  bool check_for_failure();
  void remove_vm();
  [[nodiscard]] bool is_waiting() const { return !awaited_source(store_.root(), record_).empty(); }
  // Does work that no client waits for. A failure is logged, and gives false.
  bool attempt(std::string_view doing, const std::function<void()>& work);

  const store::Store& store_;
  VmFolder folder_;
  Progress& log_;
  UniqueFd starter_{kStarterFd};
  // The starter has only resumed or reset the VM, which some other command may own.
  bool starter_is_no_owner_ = false;
  VmRecord record_;
  cache::AccessLease access_;
  UniqueFd control_;
  std::optional<LiveVm> vm_;
  std::optional<IdleWatch> idle_;
  // After a timer's action has failed or had to wait, no timer acts again before this time.
  Deadline not_before_ = Deadline::after({});
};

void Supervisor::run() {
  LaunchPlan plan;
  const auto request = receive_document(starter_.get(), "the starter", Deadline::never());
  const bool started = reply_with_document(starter_.get(), [&] {
    const Timeline timeline;
    step_done("registering the VM and starting its supervisor");
    record_ = folder_.read().value();
    if (!request) fail(ErrorCode::kFailed, "the starter sent no plan");
    plan = request->as<LaunchPlan>("the starter's plan");
    start(plan);
    step_done("storing the VM's record");
    return Document::of(timeline.steps());
  });
  if (!started) {
    vm_.reset();
    // The record could not be read, so the VM may be a paused one, which must not be removed.
    if (record_.id == VmId()) return;
    return record_.state == VmState::kStarting ? remove_vm() : remove_tree(folder_.live());
  }
  starter_is_no_owner_ = plan.resuming;
  do {
    ::malloc_trim(0);
  } while (step());
  if (record_.state == VmState::kFailed) run_stop_hooks(store_, record_, "failed", log_);
}

void Supervisor::start(const LaunchPlan& plan) {
  access_ = cache::lease_access(plan.access);
  // Once the record names this process, `aenv-vm rm` can kill it.
  record_.supervisor = ProcessId::self();
  folder_.write(record_, plan.resuming ? Durability::kPowerCut : Durability::kCrash);
  vmm::clear_enclosure(folder_.vmm_folder());
  remove_tree(folder_.live());
  make_directories(folder_.live());
  control_ = listen_unix(folder_.control_socket());
  if (vmm::traits_of(record_.checkpoint.machine).writes_through_page_cache) reserve_space_for_record();
  if (plan.resuming) check_sources_for_resume(store_, record_);
  guard_start(store_, record_, [&] { vm_.emplace(store_, folder_, record_, plan); });
  start_clocks();
  // A resume syncs the record. Otherwise a power cut could leave it saying "paused" although the guest has
  // run since.
  VmRecord running = record_;
  running.state = VmState::kRunning;
  ScopeExit undo([&] { folder_.write(record_, Durability::kPowerCut); });
  folder_.write(running, plan.resuming ? Durability::kPowerCut : Durability::kCrash);
  if (record_.writes_volumes()) sync_vm();
  undo.dismiss();
  record_.state = VmState::kRunning;
}

// A VMM that writes through the host's page cache fails when the host's disk is full. The spare file is
// deleted then, so that there is room for the record that says so.
void Supervisor::reserve_space_for_record() const {
  constexpr off_t kSpareBytes = 64 * kKiB;
  ::fallocate(open_file(spare_file(), O_WRONLY | O_CREAT).get(), 0, 0, kSpareBytes);
}

// Makes the VM's record and name durable, so that what the guest flushes can be found after a power cut.
void Supervisor::sync_vm() {
  sync_path(folder_.record_file());
  sync_path(folder_.path());
  sync_registration(store_, record_);
}

bool Supervisor::attempt(std::string_view doing, const std::function<void()>& work) try {
  with_context(doing, work);
  return true;
} catch (const Error& error) {
  log_.warn(error.what());
  return false;
}

void Supervisor::start_clocks() {
  record_.lifetime.start_clock();
  idle_.reset();
  // A VM is not idle while its starter is connected, if only to run hooks or to wait for the other clones.
  if (record_.lifetime.idle.count() > 0 && record_.vmm && !starter_)
    idle_.emplace(record_.vmm->pid, record_.lifetime.idle);
}

void Supervisor::act_on_clocks() {
  if (!not_before_.passed()) return;
  const TimerAction action =
      choose_timer_action(record_, idle_ && idle_->next_check().passed(), [&] { return is_waiting(); });
  if (action == TimerAction::kWait) {
    not_before_ = Deadline::after(kOutagePollInterval);
    if (idle_ && record_.vmm) idle_.emplace(record_.vmm->pid, record_.lifetime.idle);
    return;
  }
  const bool done = attempt("stopping the VM", [&] {
    if (action == TimerAction::kCheckIdle) pause_if_idle();
    if (action == TimerAction::kPause) pause(PauseCause::kDeadline);
    if (action == TimerAction::kRemove) remove_vm();
  });
  if (!done) not_before_ = Deadline::after(kPauseRetryInterval);
}

void Supervisor::pause_if_idle() {
  const Clock::time_point last_client = vm_->last_client();
  if (!idle_->is_idle(last_client)) return;
  // A client that connected from here on would be cut off by the pause, so the socket is hidden. A client
  // that finds no socket waits, and then wakes the VM.
  const Path hidden = folder_.live() / "hidden.sock";
  rename_path(folder_.agent_socket(), hidden);
  const ScopeExit show([&] {
    if (vm_) rename_path(hidden, folder_.agent_socket());
  });
  if (vm_->last_client() == last_client) pause(PauseCause::kIdle);
}

bool Supervisor::handle(const Adopt& request) {
  if (record_.pool.empty() || starter_) return false;
  VmRecord wanted = record_;
  wanted.name = request.name;
  wanted.created = request.created;
  wanted.labels = request.labels;
  wanted.lifetime = request.lifetime;
  wanted.kept = inherit(request.kept, record_.kept);
  wanted.replaces = request.replaces;
  wanted.pool.clear();
  register_name(store_, wanted);
  record_ = std::move(wanted);
  access_ = cache::lease_access(request.access.value_or(*access_));
  const bool ready = attempt("leaving the pool", [&] {
    vm_->renew_identity();
    start_clocks();
    folder_.write(record_, Durability::kCrash);
  });
  if (!ready) remove_vm();
  return ready;
}

bool Supervisor::step() {
  enum { kStarter, kControl };
  std::vector<pollfd> fds{{starter_.get(), POLLIN, 0}, {control_.get(), POLLIN, 0}};
  for (const int fd : vm_->failure_fds()) fds.push_back({fd, POLLIN, 0});
  poll_until(fds, next_wakeup(record_.lifetime, {idle_ ? idle_->next_check() : Deadline::never(), not_before_,
                                                 vm_->is_frozen()}));
  if (fds[kStarter].revents != 0 && !handle_starter()) return false;
  if (check_for_failure()) return false;
  if (vm_->is_frozen()) attempt("reaching the guest after a snapshot", [&] { vm_->thaw_agent(); });
  if (UniqueFd client = fds[kControl].revents != 0 ? accept_client(control_.get()) : UniqueFd()) {
    const std::string pool = record_.pool;
    reply_with_document(client.get(), [&] {
      return answer(receive_document(client.get(), "the client", Deadline::after(kRequestTimeout))
                        .value_or(Document()));
    });
    if (record_.pool != pool) {
      starter_ = std::move(client);
      idle_.reset();
      if (vm_) vm_->renew_watch();
      if (vm_ && check_for_failure()) return false;
      attempt("refilling the pool", [&] { refill_in_background(store_, pool); });
    }
  }
  if (vm_) act_on_clocks();
  return vm_.has_value();
}

bool Supervisor::handle_starter() {
  std::byte keep{};
  const bool kept = read_some(starter_.get(), {&keep, 1}, "the starter") == 1;
  starter_.reset();
  if (std::exchange(starter_is_no_owner_, false)) {
    if (record_.reset_at.count() > 0) attempt("syncing the VM's record", [&] { sync_vm(); });
    attempt("watching the command that started the VM", [&] { starter_ = watch_owner(folder_); });
  } else if (!kept) {
    remove_vm();
    return false;
  } else if (record_.pool.empty()) {
    attempt("syncing the VM's record", [&] { sync_vm(); });
  }
  start_clocks();
  return true;
}

template <typename Request, typename... Others>
Document Supervisor::dispatch(const std::string& name, const Document& request) {
  if (name == Request::kName) return Document::of(handle(request.as<Request>("the request")));
  if constexpr (sizeof...(Others) > 0) {
    return dispatch<Others...>(name, request);
  } else {
    fail(ErrorCode::kFailed, "this VM was started by an older aenv, which cannot '{}'; pause and resume it",
         name);
  }
}

Document Supervisor::answer(const Document& request) try {
  return dispatch<Capture, CutDisks, NotePublished, Pause, ChangeLifetime, ChangePolicy, Amend, Replace,
                  SetHookEnvironment, CheckHealth, Adopt, Retire>(name_of_request(request), request);
} catch (const Error& error) {
  // If the VM has failed, the reason for that says more than the broken call does.
  if (vm_ && check_for_failure()) throw not_running(record_);
  if (vm_ && error.code() == ErrorCode::kNoAnswer) refuse_if_waiting(store_.root(), record_);
  throw;
}

CaptureReply Supervisor::handle(const Capture& request) {
  if (!is_lower_hex(request.workspace)) fail(ErrorCode::kUsage, "'{}' is not a workspace", request.workspace);
  refuse_if_waiting(store_.root(), record_);
  const Timeline timeline;
  step_done("reaching the supervisor");
  const LiveVm::Cut cut = vm_->cut({.sync_guest = request.sync_guest, .hash_memory = request.will_publish});
  vm_->compact();
  record_.checkpoint.for_each_layer([](SealedLayer& layer) { layer.shared = !layer.digest; });
  store_record(Durability::kCrash);
  LayerPlace(store_, store_.tmp() / request.workspace).link_from(folder_.layers(), record_.checkpoint);
  step_done("merging deep stacks and linking the layers");
  CaptureReply reply{.checkpoint = record_.checkpoint, .pause_ms = cut.pause_ms, .steps = timeline.steps()};
  if (cut.hashed) reply.digests[cut.hashed->file] = *cut.hashed->digest;
  return reply;
}

Checkpoint Supervisor::handle(const CutDisks& request) {
  vm_->cut_disks(request.created_by);
  store_record(Durability::kCrash);
  return record_.checkpoint;
}

NoReply Supervisor::handle(const NotePublished& request) {
  // A failed cut may have sealed a layer that the checkpoint does not list yet. Add it now, or store_record
  // would delete it.
  vm_->finish_cut();
  adopt_digests(record_.checkpoint, request.checkpoint);
  store_record(Durability::kCrash);
  return {};
}

NoReply Supervisor::handle(const Pause& request) {
  pause(request.asleep ? PauseCause::kIdle : PauseCause::kRequest);
  return {};
}

NoReply Supervisor::handle(const ChangeLifetime& request) {
  record_.lifetime.apply(request.change);
  start_clocks();
  folder_.write(record_, Durability::kPowerCut);
  return {};
}

NoReply Supervisor::handle(const ChangePolicy& request) {
  vm_->network().change_policy(request.change);
  folder_.write(record_, Durability::kCrash);
  return {};
}

NoReply Supervisor::handle(const Amend& request) {
  const size_t known_secrets = record_.checkpoint.secrets.size();
  apply(request.amendment, record_);
  // The guest may flush a secret to its disk, which can be recovered after a power cut.
  const bool has_new_secret = record_.checkpoint.secrets.size() > known_secrets;
  folder_.write(record_, has_new_secret ? Durability::kPowerCut : Durability::kCrash);
  return {};
}

NoReply Supervisor::handle(const Replace& /*request*/) {
  take_place(folder_, record_, log_);
  starter_is_no_owner_ = true;
  return {};
}

NoReply Supervisor::handle(const SetHookEnvironment& request) {
  set_hook_environment(request.environment);
  return {};
}

// There is nothing to do here, because `step` looks for a failure before it accepts any request.
NoReply Supervisor::handle(const CheckHealth& /*request*/) { return {}; }

NoReply Supervisor::handle(const Retire& /*request*/) {
  if (!record_.pool.empty()) remove_vm();
  return {};
}

void Supervisor::pause(PauseCause cause) {
  refuse_if_waiting(store_.root(), record_);
  // A paused VM may be removed without running again, so its volumes must hold its files now.
  if (record_.writes_volumes()) vm_->sync_guest();
  const auto store_paused = [&] {
    // Writing the paused record can fail after the file has been replaced, so a failure puts the running
    // record back.
    ScopeExit undo([&] {
      folder_.write(record_, Durability::kCrash);  // first without a sync, in case every sync fails
      store_record(Durability::kPowerCut);
    });
    VmRecord paused = record_;
    paused.state = VmState::kPaused;
    paused.lifetime.note_pause(cause);
    paused.supervisor.reset();
    paused.vmm.reset();
    paused.runtime.clear();
    const auto compact = [&](Chain& chain) {
      const size_t count = std::max(layers_to_merge_for_depth(chain), layers_to_merge_on_pause(chain));
      if (count > 0) chain = merge_top(chain, count, folder_.layers());
    };
    compact(paused.checkpoint.memory);
    for (DiskState& disk : paused.checkpoint.disks) compact(disk.layers);
    folder_.layers().sync(paused.checkpoint);
    sync_origin(folder_);
    sync_registration(store_, paused);
    open_file(lazy::once_paused_note(folder_.path()), O_WRONLY | O_CREAT, 0600);
    folder_.write(paused, Durability::kPowerCut);
    undo.dismiss();
    record_ = std::move(paused);
  };
  vm_->cut({.while_stopped = store_paused});
  // This is done while the layers are still open, so that the fetcher need not be started again.
  cache::note_saved(store_.root(), store::layer_paths(store_, published_of(record_.checkpoint.all_layers())));
  vm_.reset();
  attempt("pausing its services", [&] { put_services_to_sleep(store_, record_); });
  run_stop_hooks(store_, record_, "paused", log_);
  remove_tree(folder_.live());
  folder_.layers().remove_all_but(record_.checkpoint);
}

void Supervisor::store_record(Durability durability) {
  folder_.write(record_, durability);
  folder_.layers().remove_all_but(record_.checkpoint);
}

bool Supervisor::check_for_failure() {
  const auto failure = vm_->failure();
  if (!failure) return false;
  record_.state = VmState::kFailed;
  record_.failure = *failure;
  record_.vmm.reset();
  // The record is written before the VM's clients are cut off, so that they find the reason.
  ScopeExit end([&] { vm_.reset(); });
  ::unlink(spare_file().c_str());
  folder_.write(record_, Durability::kCrash);
  return true;
}

void Supervisor::remove_vm() {
  if (vm_ && record_.writes_volumes()) {
    attempt("before removing the VM", [&] {
      refuse_if_waiting(store_.root(), record_);
      vm_->sync_guest();
    });
  }
  // A VMM cannot end while the kernel waits for one of its reads, so during an outage the exports are
  // released, which makes the daemon fail those reads.
  if (vm_ && record_.vmm && !cache::list_outages(store_.root()).empty()) {
    record_.vmm->kill();
    attempt("withdrawing the VM's disks", [&] { block::Client(store_).release(ProcessId::self()); });
  }
  vm_.reset();
  finish_removal(store_, record_, log_);
}

}  // namespace

void supervise(const store::Store& store, const VmId& id, Progress& log) {
  // Use one malloc arena. Each further arena would be private memory in every one of many supervisors.
  ::mallopt(M_ARENA_MAX, 1);
  raise_descriptor_limit();
  Supervisor(store, id, log).run();
}

}  // namespace aenv::vm
