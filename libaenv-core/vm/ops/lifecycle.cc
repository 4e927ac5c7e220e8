#include "vm/ops/lifecycle.h"

#include <thread>

#include "base/json.h"
#include "base/rpc.h"
#include "base/socket.h"
#include "image/lazy/start.h"
#include "vm/ops/hooks.h"
#include "vm/ops/integrity.h"
#include "vm/ops/launcher.h"
#include "vm/model/claim.h"
#include "vm/supervisor/vm_network.h"
#include "vmm/host.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::minutes kSettleTimeout{10};
constexpr std::chrono::seconds kExitTimeout{30};
constexpr Milliseconds kPollInterval{2};

void wait_a_little(Deadline deadline, const VmId& id) {
  if (deadline.passed()) fail(ErrorKind::kRetry, "VM {} is busy", id.text());
  std::this_thread::sleep_for(kPollInterval);
}

// Removes a VM that is past its deadline, and then reports it missing.
VmRecord load_unless_overdue(const store::Store& store, const VmId& id) {
  VmRecord record = load_vm(store, id);
  if (!is_overdue(record)) return record;
  remove_vms(store, {id});
  fail(ErrorKind::kNotFound, "VM {} has been removed, since its time ran out", record.label());
}

// Empty if it was running, and has now paused.
std::optional<HeldVm> pause_or_hold(const store::Store& store, const VmId& id, bool asleep) {
  const auto supervisor = load_vm(store, id).supervisor;
  Json unused;
  auto held = ask_or_hold(store, id, {{"do", "pause"}, {"asleep", asleep}}, LockMode::kExclusive, unused);
  if (const UniqueFd process = supervisor && !held ? supervisor->open() : UniqueFd()) {
    wait_readable(process.get(), Deadline::after(kExitTimeout));
  }
  return held;
}

void resume(const store::Store& store, const store::Settings& settings, const VmId& id,
            bool only_from_sleep) {
  Json unused;
  auto held = ask_or_hold(store, id, Json(), LockMode::kExclusive, unused);
  if (!held) return;
  if (path_exists(VmFolder(store, id).fence())) {
    fail(ErrorKind::kRetry,
         "VM {} is stored in its cluster's repository, and another node may have it; resume it through the "
         "API",
         held->record.label());
  }
  const bool asleep = is_asleep(held->record);
  if (only_from_sleep && !asleep) throw not_running(held->record);
  if (Lifetime& lifetime = held->record.lifetime; lifetime.expired() && lifetime.on_ttl == Expiry::kPause) {
    lifetime.note_pause(PauseCause::kDeadline);
    VmFolder(store, id).write(held->record, Durability::kPowerCut);
  }
  LaunchPlan plan = LaunchPlan::from(settings);
  plan.resuming = true;
  plan.waking = only_from_sleep;
  plan.flat_memory = VmFolder(store, id).live() / "memory";
  try {
    plan.program = vmm::Host(store, settings).match(held->record.checkpoint.machine).program.path;
  } catch (const Error& error) {
    fail(error.kind(), "VM {0} cannot resume here: {1}; `aenv-fork --cold {0}` boots a copy of its disk",
         held->record.label(), error.what());
  }
  lazy::announce_resume(store, held->record.source);
  with_context("resuming VM " + held->record.label(), [&] {
    verify_for_resume(VmFolder(store, id), held->record);
    claim_paused_vm(VmFolder(store, id), held->record);
    // While this is open, the VM does not fall asleep.
    const UniqueFd supervisor = spawn_supervisor(store, held->record, std::move(held->lock), plan);
    try {
      await_supervisor(supervisor.get());
    } catch (const Error& error) {
      if (!is_guest_failure(error)) throw;
      throw with_remedy(error,
                        fmt::format("`aenv-fork --cold {}` boots a copy of its disk", held->record.label()));
    }
    ScopeExit pause_again([&] { pause_or_hold(store, id, asleep); });
    run_hooks(store, settings, id, HookEvent::kResume);
    pause_again.dismiss();
  });
}

void wake(const store::Store& store, const VmId& id) {
  resume(store, store::Settings::load(store), id, true);
}

}  // namespace

std::optional<HeldVm> ask_or_hold(const store::Store& store, const VmId& id, const Json& request,
                                  LockMode mode, Json& result) {
  const VmFolder folder(store, id);
  for (const Deadline deadline = Deadline::after(kSettleTimeout);; wait_a_little(deadline, id)) {
    const VmRecord record = load_unless_overdue(store, id);
    if (has_ended(record)) throw not_running(record);
    if (record.state == VmState::kPaused) {
      auto lock = FileLock::try_acquire_existing(folder.lock_file(), mode);
      auto held = lock ? folder.read() : std::nullopt;
      if (held && held->state == VmState::kPaused) return HeldVm{std::move(*held), std::move(*lock)};
    } else if (request.is_null()) {
      if (record.state == VmState::kRunning) return std::nullopt;
    } else if (const UniqueFd socket = try_connect_unix(folder.control_socket())) {
      try {
        result = call(socket.get(), request, "the VM's supervisor", Deadline::never());
        return std::nullopt;
      } catch (const Error& error) {
        if (error.error_number() != ECONNRESET) throw;
      }
    }
  }
}

void pause_vm(const store::Store& store, const VmId& id) {
  auto held = pause_or_hold(store, id, false);
  if (!held || held->record.lifetime.paused_by != PauseCause::kIdle) return;
  held->record.lifetime.note_pause(PauseCause::kRequest);
  VmFolder(store, id).write(held->record, Durability::kPowerCut);
}

void put_to_sleep(const store::Store& store, const VmId& id) { pause_or_hold(store, id, true); }

void resume_vm(const store::Store& store, const store::Settings& settings, const VmId& id,
               Progress& progress) {
  resume(store, settings, id, false);
  warn_if_offline(store, {id}, progress);
}

void change_lifetime(const store::Store& store, const VmId& id, const LifetimeChange& change) {
  Json unused;
  auto held = ask_or_hold(store, id, {{"do", "lifetime"}, {"change", change}}, LockMode::kExclusive, unused);
  if (!held) return;
  Lifetime& lifetime = held->record.lifetime;
  if (lifetime.expired()) lifetime.note_pause(PauseCause::kDeadline);
  lifetime.apply(change);
  if (is_asleep(held->record)) lifetime.wind();
  VmFolder(store, id).write(held->record, Durability::kPowerCut);
}

void apply_defaults(agent::Run& run, const store::CommandDefaults& defaults) {
  run.env.insert(run.env.begin(), defaults.env.begin(), defaults.env.end());
  if (run.user.empty()) run.user = defaults.user;
  // As container runtimes do, we make the image's own working directory if it is missing.
  run.make_working_dir = run.working_dir.empty() && !defaults.working_dir.empty();
  run.working_dir =
      run.working_dir.empty() ? Path(defaults.working_dir) : Path(defaults.working_dir) / run.working_dir;
}

UniqueFd connect_to_agent(const store::Store& store, const VmId& id) {
  for (const Deadline deadline = Deadline::after(kSettleTimeout);; wait_a_little(deadline, id)) {
    if (UniqueFd socket = try_connect_unix(VmFolder(store, id).agent_socket())) return socket;
    const VmRecord record = load_unless_overdue(store, id);
    if (is_asleep(record)) {
      wake(store, id);
    } else if (has_ended(record) || record.state == VmState::kPaused) {
      throw not_running(record);
    }
  }
}

agent::Connector connector_for(const store::Store& store, const VmId& id) {
  return [store, id, first = true]() mutable {
    if (std::exchange(first, false)) return connect_to_agent(store, id);
    // A supervisor that is being removed dies before its VM disappears.
    std::this_thread::sleep_for(Milliseconds(50));
    const VmRecord record = load_vm(store, id);
    if (has_ended(record)) throw not_running(record);
    if (record.state == VmState::kPaused && record.lifetime.paused_by != PauseCause::kRequest)
      return connect_to_agent(store, id);
    return record.state == VmState::kRunning ? try_connect_unix(VmFolder(store, id).agent_socket())
                                             : UniqueFd();
  };
}

}  // namespace aenv::vm
