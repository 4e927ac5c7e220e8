#include "cluster/drain.h"

// A drain puts each running VM to sleep, stores it, and asks another node to adopt and resume it. A marker
// file in the VM's folder records that the VM was running. If the drain fails or the server dies at any
// point, the marker tells `drain` itself or resume_interrupted to wake the VM again. Admission is closed
// throughout, so no request wakes a VM that is about to leave.

#include <algorithm>
#include <future>
#include <thread>

#include "base/json.h"
#include "base/parallel.h"
#include "cluster/fence.h"
#include "cluster/hand_off.h"
#include "cluster/member_messages.h"
#include "cluster/migration_record.h"
#include "http/status.h"
#include "service/hidden.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::cluster {
namespace {

constexpr std::chrono::seconds kSettleTimeout{4};
constexpr Milliseconds kFirstDrainDelay{250};
constexpr Milliseconds kMaxDrainDelay{2000};

// Marks a sandbox that was running when a drain put it to sleep, so that the node knows to resume it.
Path interruption_marker(const ThisNode& node, const vm::VmId& id) {
  return vm::VmFolder(node.cluster.store, id).path() / "interrupted";
}

// Puts the VM to sleep rather than pausing it, so that its deadline stays in force and clients never see it
// paused.
void interrupt(const ThisNode& node, const vm::VmId& id) {
  if (vm::load_vm(node.cluster.store, id).state != vm::VmState::kPaused) {
    // The marker needs no sync of its own, because putting the VM to sleep syncs the folder.
    open_file(interruption_marker(node, id), O_WRONLY | O_CREAT);
  }
  vm::put_to_sleep(node.cluster.store, id);
}

bool is_to_be_drained(const vm::VmRecord& vm) { return !service::is_hidden(vm) && !vm::has_ended(vm); }

enum class Disposition { kMoved, kStored, kGone, kMustStay };

struct Outcome {
  Disposition disposition;
  bool is_worth_retrying = false;  // the VM is stored, but the node that was asked to resume it failed
  std::string why_it_stays;
};

// Stores one VM, and has another node resume it if it was running. Throws if the VM could not be stored.
Outcome send_away(const ThisNode& node, const vm::VmId& id, Deadline deadline) try {
  Cluster& cluster = node.cluster;
  const VmLock lock = cluster.ownership.lock(id);
  const vm::VmFolder folder(cluster.store, id);
  const auto record = folder.observe();
  if (!record || vm::has_ended(*record)) return {Disposition::kGone};
  if (vm::has_owner(folder))
    return {Disposition::kMustStay, false, "it ends with the command that started it"};
  if (auto reason = cluster.require_repository().why_cannot_leave(*record))
    return {Disposition::kMustStay, false, std::move(*reason)};
  if (!cluster.ownership.bind(lock)) return {Disposition::kGone};
  if (state_of(cluster.ownership.examine(lock).evidence) != OwnershipState::kStored) {
    interrupt(node, id);
    if (!cluster.ownership.store(lock)) fail(ErrorCode::kConflict, "a command keeps waking it");
  }

  const vm::VmRecord stored = vm::load_vm(cluster.store, id);
  if (!path_exists(interruption_marker(node, id)) || !vm::is_asleep(stored)) return {Disposition::kStored};
  try {
    hand_off(cluster, MigrationRecord{stored}.requirements(), [&](const Member& member, uint64_t) {
      cluster.directory.clients().call(member, "POST", adoption_path(id),
                                       to_json_text(AdoptRequest{.resume = true}),
                                       std::min(deadline, Deadline::after(kHandOffTimeout)));
    });
  } catch (const Error& error) {
    cluster.log.warn(fmt::format("sandbox {} is stored, but no node took it: {}", id.text(), error.what()));
    if (http::status_of(error) >= 500) return {Disposition::kStored, true};
  }
  return {cluster.ownership.bind(lock) ? Disposition::kStored : Disposition::kMoved};
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotHere) throw;
  return {Disposition::kGone};
}

// Tries to send away every sandbox, and retries the failures until `retry_deadline`. No attempt begins after
// `deadline`.
Drained send_all_away(const ThisNode& node, Deadline retry_deadline, Deadline deadline) {
  node.capacity.close(deadline);
  // A VM with an owner lock cannot leave. The request that starts a VM holds that lock for a moment after the
  // start, so wait briefly for such locks to go.
  const auto has_owner = [&](const vm::VmId& id) { return vm::has_owner({node.cluster.store, id}); };
  for (const Deadline settled = std::min(deadline, Deadline::after(kSettleTimeout));
       !settled.passed() && std::ranges::any_of(vm::list_vm_ids(node.cluster.store), has_owner);)
    std::this_thread::sleep_for(Milliseconds(20));

  std::vector<vm::VmId> pending;
  for (const vm::VmRecord& vm : vm::list_vms(node.cluster.store)) {
    if (is_to_be_drained(vm)) pending.push_back(vm.id);
  }
  std::map<vm::VmId, Disposition> dispositions;
  std::map<vm::VmId, std::string> failures;
  Drained drained;
  std::mutex mutex;  // guards the four variables above, which the parallel workers all change
  for (Milliseconds delay = kFirstDrainDelay;; delay = std::min(2 * delay, kMaxDrainDelay)) {
    const std::vector<vm::VmId> round = std::exchange(pending, {});
    for_each_in_parallel(round.size(), kMaxHandOffsAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        if (deadline.passed()) fail(ErrorCode::kUpstreamTimeout, "the time ran out");
        auto [disposition, is_worth_retrying, why_it_stays] = send_away(node, round[i], deadline);
        // Another node may have adopted the VM during an earlier attempt, which only seemed to fail.
        if (disposition == Disposition::kGone && delay != kFirstDrainDelay &&
            node.cluster.bindings.find(round[i]))
          disposition = Disposition::kMoved;
        const std::lock_guard lock(mutex);
        dispositions[round[i]] = disposition;
        if (disposition == Disposition::kMustStay) drained.stayed[round[i].text()] = why_it_stays;
        if (is_worth_retrying) pending.push_back(round[i]);
      } catch (const std::exception& error) {
        const std::lock_guard lock(mutex);
        failures[round[i]] = error.what();
        pending.push_back(round[i]);
      }
    });
    if (pending.empty() || !node.cluster.draining || retry_deadline < Deadline::after(delay)) break;
    std::this_thread::sleep_for(delay);
  }

  for (const auto& [id, disposition] : dispositions) {
    if (disposition == Disposition::kMoved) drained.moved.push_back(id.text());
    if (disposition == Disposition::kStored) drained.stored.push_back(id.text());
  }
  for (const auto& [id, reason] : failures) {
    if (!dispositions.contains(id)) drained.stayed[id.text()] = reason;
  }
  node.cluster.log.write(
      "info", "drained",
      {{"moved", drained.moved.size()}, {"stored", drained.stored.size()}, {"stayed", drained.stayed}});
  return drained;
}

// Puts the VM to sleep, and returns a lock that keeps a command which is attached to the VM from waking it
// again.
FileLock pause_and_lock(const ThisNode& node, const vm::VmId& id) {
  constexpr int kMaxAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    try {
      interrupt(node, id);
      if (auto held = vm::lock_if_paused(node.cluster.store, id)) return std::move(held->lock);
      fail(ErrorCode::kRetry, "a command keeps waking it");
    } catch (const Error&) {
      if (attempt == kMaxAttempts) throw;
    }
  }
}

}  // namespace

Drained drain(const ThisNode& node, Deadline retry_deadline) {
  std::ignore = node.cluster.require_repository();
  node.cluster.draining = true;
  Drained drained = send_all_away(node, retry_deadline, Deadline::never());
  for (const auto& [id_text, reason] : drained.stayed) {
    const vm::VmId id = vm::VmId::parse(id_text).value();
    try {
      // etcd may already have a fenced VM as stored, so a fenced VM is not woken here. The reconciler
      // finishes storing it.
      const VmLock lock = node.cluster.ownership.lock(id);
      if (node.cluster.stopping || !path_exists(interruption_marker(node, id)) ||
          is_fenced({node.cluster.store, id}))
        continue;
      if (vm::is_asleep(vm::load_vm(node.cluster.store, id)))
        // This bypasses the service, whose admission is closed. The VM needs no admission, since it only
        // takes back the room that it had before the drain.
        vm::wake_vm(node.cluster.store, node.service.settings(), id);
      remove_tree(interruption_marker(node, id));
    } catch (const Error& error) {
      node.cluster.log.warn(error.what());
    }
  }
  return drained;
}

PausedForStop drain_before_stop(const ThisNode& node, Deadline deadline) {
  node.cluster.stopping = true;
  node.cluster.draining = true;
  const Deadline last_move = Deadline::after((deadline.time() - Clock::now()) * 3 / 4);
  // A push to a repository that hangs cannot be cancelled, so the VMs are moved on a detached thread, which
  // we stop waiting for at `last_move`.
  std::packaged_task<Drained()> moving(
      [node, last_move] { return send_all_away(node, last_move, last_move); });
  const std::future<Drained> moved = moving.get_future();
  std::thread(std::move(moving)).detach();
  moved.wait_until(last_move.time());

  std::vector<vm::VmId> ids = vm::list_vm_ids(node.cluster.store);
  PausedForStop result;
  std::vector<std::string> paused;
  std::mutex mutex;  // guards `result` and `paused`, which the parallel workers all change
  for_each_in_parallel(ids.size(), kMaxHandOffsAtOnce, [&](size_t i, const std::stop_token&) {
    const vm::VmFolder folder(node.cluster.store, ids[i]);
    try {
      const auto vm = folder.observe();
      if (!vm || !is_to_be_drained(*vm) || vm::has_owner(folder)) return;
      // A VM that was paused on request, or that etcd may have as stored, needs no lock, because no attached
      // command can wake it.
      if (vm->state == vm::VmState::kPaused && (!vm::is_asleep(*vm) || is_announced(read_fence(folder))))
        return;
      FileLock held = pause_and_lock(node, ids[i]);
      const std::lock_guard lock(mutex);
      result.locks.push_back(std::move(held));
      paused.push_back(ids[i].text());
    } catch (const std::exception& error) {
      if (!path_exists(folder.record_file())) return;
      const std::lock_guard lock(mutex);
      result.failures[ids[i].text()] = error.what();
    }
  });
  if (!paused.empty() || !result.failures.empty()) {
    node.cluster.log.write(result.failures.empty() ? "info" : "error", "paused on this node",
                           {{"paused", paused}, {"failed", result.failures}});
  }
  return result;
}

void resume_interrupted(const ThisNode& node) {
  std::optional<Error> failure;
  for (const vm::VmId& id : vm::list_vm_ids(node.cluster.store)) {
    const Path marker = interruption_marker(node, id);
    if (node.cluster.draining || !path_exists(marker)) continue;
    try {
      if (vm::is_asleep(vm::load_vm(node.cluster.store, id))) {
        // A client may have removed the VM while this node was away, in which case `bind` drops it. While
        // etcd is unreachable that check is skipped, and the VM wakes unless it is fenced.
        if (node.cluster.joined && !node.cluster.ownership.bind(node.cluster.ownership.lock(id))) continue;
        node.service.wake(id);
      }
      const VmLock lock = node.cluster.ownership.lock(id);
      if (!node.cluster.draining) remove_tree(marker);
    } catch (Error& error) {
      error.add_context(id.text());
      if (path_exists(marker)) failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

}  // namespace aenv::cluster
