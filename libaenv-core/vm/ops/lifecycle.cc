#include "vm/ops/lifecycle.h"

#include <thread>

#include "base/socket.h"
#include "image/lazy/start.h"
#include "vm/model/claim.h"
#include "vm/ops/hooks.h"
#include "vm/ops/integrity.h"
#include "vm/ops/launcher.h"
#include "vm/ops/network_control.h"
#include "vm/ops/services.h"
#include "vm/ops/supervisor_client.h"
#include "vmm/host/host.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kExitTimeout{30};

// Pauses a running VM and waits for its supervisor to exit. If the VM was paused already, this returns it
// with its lock held.
std::optional<LockedVm> pause_or_hold(const store::Store& store, const VmId& id, bool asleep) {
  const auto supervisor = load_vm(store, id).supervisor;
  auto held = ask_or_lock(store, id, Pause{asleep}, LockMode::kExclusive).held;
  if (const UniqueFd process = supervisor && !held ? supervisor->open() : UniqueFd()) {
    wait_readable(process.get(), Deadline::after(kExitTimeout));
  }
  return held;
}

void resume(const store::Store& store, const store::Settings& settings, const VmId& id,
            bool only_from_sleep) {
  auto held = lock_if_paused(store, id);
  if (!held) return;
  if (path_exists(VmFolder(store, id).fence())) {
    fail(ErrorCode::kRetry,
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
    fail(error.code(), "VM {0} cannot resume here: {1}; `aenv-fork --cold {0}` boots a copy of its disk",
         held->record.label(), error.what());
  }
  lazy::announce_resume(store, held->record.source);
  with_context("resuming VM " + held->record.label(), [&] {
    verify_for_resume(VmFolder(store, id), held->record);
    claim_paused_vm(VmFolder(store, id), held->record);
    // While this socket is open, the VM does not fall asleep.
    const UniqueFd supervisor = spawn_supervisor(store, held->record, std::move(held->lock), plan);
    try {
      await_supervisor(supervisor.get());
    } catch (const Error& error) {
      if (!is_guest_failure(error)) throw;
      throw error.with_remedy(
          fmt::format("`aenv-fork --cold {}` boots a copy of its disk", held->record.label()));
    }
    ScopeExit pause_again([&] { pause_or_hold(store, id, asleep); });
    wake_services(store, settings, held->record);
    run_hooks(store, settings, id, HookEvent::kResume);
    pause_again.dismiss();
  });
}

}  // namespace

void wake_vm(const store::Store& store, const store::Settings& settings, const VmId& id) {
  resume(store, settings, id, true);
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
  ask_or_change_record(store, id, ChangeLifetime{change}, [&](VmRecord& record) {
    if (record.lifetime.expired()) record.lifetime.note_pause(PauseCause::kDeadline);
    record.lifetime.apply(change);
    if (is_asleep(record)) record.lifetime.start_clock();
  });
}

void amend_vm(const store::Store& store, const VmId& id, const Amendment& amendment) {
  ask_or_change_record(store, id, Amend{amendment}, [&](VmRecord& record) { apply(amendment, record); });
}

void apply_defaults(agent::Run& run, const store::CommandDefaults& defaults) {
  run.env.insert(run.env.begin(), defaults.env.begin(), defaults.env.end());
  if (run.user.empty()) run.user = defaults.user;
  // As container runtimes do, we make the image's own working directory if it is missing.
  run.make_working_dir = run.working_dir.empty() && !defaults.working_dir.empty();
  run.working_dir =
      run.working_dir.empty() ? Path(defaults.working_dir) : Path(defaults.working_dir) / run.working_dir;
}

UniqueFd connect_to_agent(const store::Store& store, const VmId& id, const Waker& wake) {
  const Path socket_path = VmFolder(store, id).agent_socket();
  UniqueFd socket = try_connect_unix(socket_path);
  if (socket) return socket;
  retry_until_settled(store, id, [&](const VmRecord& record) {
    if (is_asleep(record)) {
      wake ? wake() : wake_vm(store, store::Settings::load(store), id);
    } else if (record.state == VmState::kPaused) {
      throw not_running(record);
    }
    socket = try_connect_unix(socket_path);
    return static_cast<bool>(socket);
  });
  return socket;
}

agent::Connector connector_for(const store::Store& store, const VmId& id, Waker wake) {
  return [store, id, wake = std::move(wake), connected = std::optional<Clock::time_point>()]() mutable {
    if (!connected) {
      UniqueFd socket = connect_to_agent(store, id, wake);
      connected = Clock::now();
      return socket;
    }
    // A removal kills the supervisor before it deletes the VM. Wait a moment, so that a VM which is being
    // removed is not reported as lost.
    std::this_thread::sleep_for(Milliseconds(50));
    const VmRecord record = load_vm(store, id);
    if (has_ended(record)) throw not_running(record);
    const bool sleeps = record.state == VmState::kPaused && record.lifetime.paused_by != PauseCause::kRequest;
    UniqueFd socket = sleeps ? connect_to_agent(store, id, wake)
                      : record.state == VmState::kRunning
                          ? try_connect_unix(VmFolder(store, id).agent_socket())
                          : UniqueFd();
    check_not_reset(socket ? load_vm(store, id) : record,
                    std::chrono::floor<Milliseconds>(Clock::now() - *connected));
    return socket;
  };
}

}  // namespace aenv::vm
