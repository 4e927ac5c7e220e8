#include "cluster/moves.h"

#include <future>
#include <thread>

#include "cluster/etcd_ownership.h"
#include "service/hidden.h"
#include "service/lifecycle.h"
#include "cluster/migration_record.h"
#include "base/json.h"
#include "base/parallel.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/snapshot.h"
#include "vm/model/owner_lock.h"

namespace aenv::server {
namespace {

constexpr size_t kMaxAtOnce = 4;
constexpr std::chrono::seconds kSettleTimeout{4};
constexpr std::chrono::minutes kStartTimeout{2};
constexpr Milliseconds kFirstDrainDelay{250};
constexpr Milliseconds kMaxDrainDelay{2000};

// A sandbox is stored, but the node that was to resume it has failed.
class NotPlaced : public HttpError {
 public:
  explicit NotPlaced(const HttpError& cause) : HttpError(cause) {}
};

// Offers work to the best nodes in turn, and returns the answer of the one that does it.
Json place(Cluster& cluster, const cluster::Requirements& demand,
           const std::function<Json(const cluster::Member&, uint64_t attempt)>& offer) {
  HttpError failure(429, "no other node can run it");
  uint64_t count = 0;
  for (const auto& member : cluster.placement.rank(*cluster.directory.members(Milliseconds(500)), demand)) {
    if (cluster.draining && member->name == cluster.name()) continue;
    cluster::Placement::Attempt attempt(cluster.placement, member->name, demand.memory_bytes);
    try {
      Json answer = offer(*member, ++count);
      attempt.succeed();
      return answer;
    } catch (const HttpError& error) {
      attempt.blame_node();
      failure = error;
    }
  }
  throw HttpError(failure);
}

// Marks a sandbox that was running when a drain put it to sleep, so that the node knows to resume it.
Path interruption_marker(const Node& node, const vm::VmId& id) {
  return vm::VmFolder(node.store, id).path() / "interrupted";
}

// It sleeps rather than pauses, so its deadline holds and clients never see it paused.
void interrupt(Node& node, const vm::VmId& id) {
  if (vm::load_vm(node.store, id).state != vm::VmState::kPaused) {
    // The pause that follows syncs the folder.
    open_file(interruption_marker(node, id), O_WRONLY | O_CREAT);
  }
  vm::put_to_sleep(node.store, id);
}

bool is_to_be_drained(const vm::VmRecord& vm) { return !is_hidden(vm) && !vm::has_ended(vm); }

enum class Fate { kMoved, kStored, kGone, kHasVolume, kHasOwner };

// An Error means that another attempt may do better.
Fate send_away(Node& node, const vm::VmId& id, Deadline deadline) try {
  Cluster& cluster = *node.cluster;
  const Turn turn(cluster.turns, id);
  const vm::VmFolder folder(node.store, id);
  const auto vm = folder.observe();
  if (!vm || vm::has_ended(*vm)) return Fate::kGone;
  if (vm::has_owner(folder)) return Fate::kHasOwner;
  if (!vm->volumes.empty()) return Fate::kHasVolume;
  const auto binding = own_binding(node, turn);
  if (!binding) return Fate::kGone;

  if (!binding->stored || !is_fenced(node, id) || is_newer_than_stored(node, id)) {
    interrupt(node, id);
    if (!store_sandbox(node, turn)) refuse(409, "a command keeps waking it");
  }
  const vm::VmRecord stored = vm::load_vm(node.store, id);
  if (!path_exists(interruption_marker(node, id)) || !vm::is_asleep(stored)) return Fate::kStored;

  try {
    place(cluster, MigrationRecord{{stored}}.demand(), [&](const cluster::Member& member, uint64_t) {
      return cluster.directory.clients().call(member, "POST", "/cluster/sandboxes/" + id.text() + "/adopt",
                                          {{"resume", true}},
                                          std::min(deadline, Deadline::after(kStartTimeout)));
    });
  } catch (const HttpError& error) {
    node.log.warn(fmt::format("sandbox {} is stored, but no node took it: {}", id.text(), error.what()));
    if (error.status() >= 500) throw NotPlaced(error);
  }
  return own_binding(node, turn) ? Fate::kStored : Fate::kMoved;
} catch (const NotHere&) {
  return Fate::kGone;
}

// Tries every sandbox once, and those that failed again and again until `retry_deadline`. It starts on none
// after `deadline`.
Drained send_all_away(Node& node, Deadline retry_deadline, Deadline deadline) {
  node.capacity.close(deadline);
  // A VM that has just started is tied to its request for a moment longer.
  const auto has_owner = [&](const vm::VmId& id) { return vm::has_owner({node.store, id}); };
  for (const Deadline settled = std::min(deadline, Deadline::after(kSettleTimeout));
       !settled.passed() && std::ranges::any_of(vm::list_vm_ids(node.store), has_owner);)
    std::this_thread::sleep_for(Milliseconds(20));

  std::vector<vm::VmId> pending;
  for (const vm::VmRecord& vm : vm::list_vms(node.store)) {
    if (is_to_be_drained(vm)) pending.push_back(vm.id);
  }
  std::map<vm::VmId, Fate> fates;
  std::map<vm::VmId, std::string> failures;
  std::mutex mutex;
  for (Milliseconds delay = kFirstDrainDelay;; delay = std::min(2 * delay, kMaxDrainDelay)) {
    const std::vector<vm::VmId> round = std::exchange(pending, {});
    for_each_in_parallel(round.size(), kMaxAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        if (deadline.passed()) refuse(504, "the time ran out");
        Fate fate = send_away(node, round[i], deadline);
        // Another node may have taken it in an attempt that failed later on.
        if (fate == Fate::kGone && delay != kFirstDrainDelay && node.cluster->bindings.find(round[i]))
          fate = Fate::kMoved;
        const std::lock_guard lock(mutex);
        fates[round[i]] = fate;
      } catch (const std::exception& error) {
        const std::lock_guard lock(mutex);
        if (dynamic_cast<const NotPlaced*>(&error) != nullptr) fates[round[i]] = Fate::kStored;
        failures[round[i]] = error.what();
        pending.push_back(round[i]);
      }
    });
    if (pending.empty() || !node.cluster->draining || retry_deadline < Deadline::after(delay)) break;
    std::this_thread::sleep_for(delay);
  }

  Drained drained;
  for (const auto& [id, fate] : fates) {
    if (fate == Fate::kMoved) drained.moved.push_back(id.text());
    if (fate == Fate::kStored) drained.stored.push_back(id.text());
    if (fate == Fate::kHasVolume) drained.stayed[id.text()] = "it has a volume, which cannot leave this node";
    if (fate == Fate::kHasOwner) drained.stayed[id.text()] = "it ends with the command that started it";
  }
  for (const auto& [id, reason] : failures) {
    if (!fates.contains(id)) drained.stayed[id.text()] = reason;
  }
  node.log.write(
      "info", "drained",
      {{"moved", drained.moved.size()}, {"stored", drained.stored.size()}, {"stayed", drained.stayed}});
  return drained;
}

// Whoever is attached to a sandbox that sleeps would wake it. The lock that this returns prevents that.
FileLock pause_and_hold(Node& node, const vm::VmId& id) {
  constexpr int kMaxAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    try {
      interrupt(node, id);
      Json unused;
      if (auto held = vm::ask_or_hold(node.store, id, Json(), LockMode::kExclusive, unused))
        return std::move(held->lock);
      fail(ErrorKind::kRetry, "a command keeps waking it");
    } catch (const Error&) {
      if (attempt == kMaxAttempts) throw;
    }
  }
}

}  // namespace

Drained drain(Node& node, Deadline retry_deadline) {
  std::ignore = node.cluster->require_repository();
  node.cluster->draining = true;
  Drained drained = send_all_away(node, retry_deadline, Deadline::never());
  for (const auto& [word, reason] : drained.stayed) {
    const vm::VmId id = vm::VmId::parse(word).value();
    try {
      // One that etcd may have as stored is left to reconciliation, which finishes storing it.
      const Turn turn(node.cluster->turns, id);
      if (node.cluster->stopping || !path_exists(interruption_marker(node, id)) || is_fenced(node, id))
        continue;
      if (vm::is_asleep(vm::load_vm(node.store, id)))
        vm::resume_vm(node.store, node.settings, id, node.log);
      remove_tree(interruption_marker(node, id));
    } catch (const Error& error) {
      node.log.warn(error.what());
    }
  }
  return drained;
}

Parked drain_before_stop(Node& node, Deadline deadline) {
  node.cluster->stopping = true;
  node.cluster->draining = true;
  const Deadline last_move = Deadline::after((deadline.time() - Clock::now()) * 3 / 4);
  // A push to a repository that hangs cannot be cut short, so that thread is left behind.
  std::packaged_task<Drained()> moving(
      [&node, last_move] { return send_all_away(node, last_move, last_move); });
  const std::future<Drained> moved = moving.get_future();
  std::thread(std::move(moving)).detach();
  moved.wait_until(last_move.time());

  std::vector<vm::VmId> ids = vm::list_vm_ids(node.store);
  Parked parked;
  std::vector<std::string> paused;
  std::mutex mutex;
  for_each_in_parallel(ids.size(), kMaxAtOnce, [&](size_t i, const std::stop_token&) {
    const vm::VmFolder folder(node.store, ids[i]);
    try {
      const auto vm = folder.observe();
      if (!vm || !is_to_be_drained(*vm) || vm::has_owner(folder)) return;
      // Nothing wakes one that was paused on request, or one that etcd has as stored.
      if (vm->state == vm::VmState::kPaused && (!vm::is_asleep(*vm) || may_be_stored(node, ids[i])))
        return;
      FileLock held = pause_and_hold(node, ids[i]);
      const std::lock_guard lock(mutex);
      parked.locks.push_back(std::move(held));
      paused.push_back(ids[i].text());
    } catch (const std::exception& error) {
      if (!path_exists(folder.record_file())) return;
      const std::lock_guard lock(mutex);
      parked.failures[ids[i].text()] = error.what();
    }
  });
  if (!paused.empty() || !parked.failures.empty()) {
    node.log.write(parked.failures.empty() ? "info" : "error", "paused on this node",
                   {{"paused", paused}, {"failed", parked.failures}});
  }
  return parked;
}

void resume_interrupted(Node& node) {
  std::optional<Error> failure;
  for (const vm::VmId& id : vm::list_vm_ids(node.store)) {
    const Path marker = interruption_marker(node, id);
    if (node.cluster->draining || !path_exists(marker)) continue;
    try {
      if (vm::is_asleep(vm::load_vm(node.store, id))) {
        // It may have been killed while the node was away. Without etcd, only a fence holds it back.
        if (node.cluster->joined && !own_binding(node, Turn(node.cluster->turns, id))) continue;
        resume_sandbox(node, id);
      }
      const Turn turn(node.cluster->turns, id);
      if (!node.cluster->draining) remove_tree(marker);
    } catch (Error& error) {
      error.add_context(id.text());
      if (path_exists(marker)) failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

std::vector<vm::VmId> spill_forks(Node& node, const Sandbox& parent, uint32_t count,
                                       const vm::LifetimeChange& lifetime) {
  Cluster& cluster = *node.cluster;
  const cluster::ClusterRepository& repository = cluster.require_repository();
  const store::Entry snapshot = store::resolve(
      node.store,
      vm::create_snapshot(node.store, parent.vm.id, {.purpose = "a fork on other nodes"}, node.log)
          .id.hex());
  const std::string tag = cluster::ClusterRepository::new_fork_tag();
  cluster.garbage().list(tag, cluster::GarbageEntry::for_push());
  ScopeExit drop([&] {
    cluster.garbage().list(tag, {});
    cluster.garbage().try_remove(tag, node.log);
  });
  const std::string migration_record = MigrationRecord{parent, repository.push(node.store, snapshot.id, tag)}.encode();

  std::vector<std::optional<std::pair<vm::VmId, cluster::Member>>> children(count);
  ScopeExit undo([&] {
    for_each_in_parallel(count, kMaxAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        if (const auto& child = children[i]) {
          cluster.directory.clients().call(child->second, "DELETE", "/sandboxes/" + child->first.text(), {},
                                       Deadline::after(kStartTimeout));
        }
      } catch (const Error& error) {
        node.log.warn(error.what());
      }
    });
  });
  const cluster::Requirements demand = cluster::Requirements::of(snapshot.record);
  for_each_in_parallel(count, kMaxAtOnce, [&](size_t i, const std::stop_token&) {
    place(cluster, demand, [&](const cluster::Member& member, uint64_t attempt) {
      const Json answer = cluster.directory.clients().call(member, "POST", "/cluster/forks",
                                                       {{"passport", migration_record},
                                                        {"lifetime", lifetime},
                                                        {"request", fmt::format("{}-{}", tag, i)},
                                                        {"attempt", attempt}},
                                                       Deadline::after(kStartTimeout));
      children[i] = {vm::VmId::parse(answer.at("id").get<std::string>()).value(), member};
      return answer;
    });
  });

  std::vector<vm::VmId> ids;
  for (const auto& child : children) ids.push_back(child->first);
  // The children fetch their memory and disks from the repository as they run.
  cluster.garbage().list(tag, {.readers = ids});
  undo.dismiss();
  drop.dismiss();
  return ids;
}

}  // namespace aenv::server
