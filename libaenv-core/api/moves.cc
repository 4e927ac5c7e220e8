#include "api/moves.h"

#include <thread>

#include "api/custody.h"
#include "api/hidden.h"
#include "api/passport.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/random.h"
#include "sandbox/lifecycle.h"
#include "sandbox/snapshot.h"
#include "sandbox/tie.h"

namespace aenv::api {
namespace {

constexpr size_t kMostAtOnce = 4;
constexpr std::chrono::seconds kSettleTimeout{4};
constexpr std::chrono::minutes kStartTimeout{2};

// Offers work to the best nodes in turn, and returns the answer of the one that does it.
Json place(Fleet& fleet, const cluster::Demand& demand,
           const std::function<Json(const cluster::Member&, uint64_t attempt)>& offer) {
  HttpError failure(429, "no other node can run it");
  uint64_t count = 0;
  for (const auto& member : fleet.placement.rank(*fleet.directory.members(Milliseconds(500)), demand)) {
    if (fleet.draining && member->name == fleet.name()) continue;
    cluster::Placement::Attempt attempt(fleet.placement, member->name, demand.memory_bytes);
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

enum class Fate { kMoved, kStored, kGone };

// It travels asleep, so its deadline holds and clients never see it paused.
Fate send_away(Node& node, const sandbox::VmId& id, Deadline deadline) {
  constexpr int kMostTries = 3;
  Fleet& fleet = *node.fleet;
  const Turn turn(fleet.turns, id);
  const auto before = sandbox::VmFolder(node.store, id).observe();
  if (!before || !own_binding(node, turn)) return Fate::kGone;
  if (!before->volumes.empty()) refuse(409, "it has a volume, which cannot leave this node");

  for (int tries = 1;; ++tries) {
    sandbox::put_to_sleep(node.store, id);
    ScopeExit wake([&] {
      if (before->state == sandbox::VmState::kRunning)
        sandbox::resume_vm(node.store, node.settings, id, node.log);
    });
    if (store_sandbox(node, turn)) {
      wake.dismiss();
      break;
    }
    if (tries == kMostTries) refuse(409, "a command keeps waking it");
  }
  if (before->state != sandbox::VmState::kRunning) return Fate::kStored;

  try {
    place(fleet, Passport{{sandbox::load_vm(node.store, id)}}.demand(),
          [&](const cluster::Member& member, uint64_t) {
            return fleet.directory.links().call(member, "POST", "/cluster/sandboxes/" + id.text() + "/adopt",
                                                {{"resume", true}},
                                                std::min(deadline, Deadline::after(kStartTimeout)));
          });
  } catch (const HttpError& error) {
    node.log.warn(fmt::format("sandbox {} is stored, but no node took it: {}", id.text(), error.what()));
  }
  return own_binding(node, turn) ? Fate::kStored : Fate::kMoved;
}

}  // namespace

Drained drain(Node& node, Deadline deadline) {
  std::ignore = node.fleet->need_depot();
  node.fleet->draining = true;
  node.capacity.close(deadline);

  // A VM that has just started is tied to its request for a moment longer.
  const auto is_tied = [&](const sandbox::VmId& id) { return sandbox::is_tied({node.store, id}); };
  for (const Deadline settled = std::min(deadline, Deadline::after(kSettleTimeout));
       !settled.passed() && std::ranges::any_of(sandbox::list_vm_ids(node.store), is_tied);)
    std::this_thread::sleep_for(Milliseconds(20));

  std::vector<sandbox::VmRecord> vms = sandbox::list_vms(node.store);
  std::erase_if(vms, [](const sandbox::VmRecord& vm) { return is_hidden(vm) || sandbox::has_ended(vm); });
  Drained drained;
  std::mutex mutex;
  for_each_in_parallel(vms.size(), kMostAtOnce, [&](size_t i, const std::stop_token&) {
    const sandbox::VmId& id = vms[i].id;
    try {
      if (deadline.passed()) refuse(504, "the time ran out");
      if (is_tied(id)) refuse(409, "it ends with the command that started it");
      const Fate fate = send_away(node, id, deadline);
      const std::lock_guard lock(mutex);
      if (fate != Fate::kGone) (fate == Fate::kMoved ? drained.moved : drained.stored).push_back(id.text());
    } catch (const Error& error) {
      const std::lock_guard lock(mutex);
      drained.stayed[id.text()] = error.what();
    }
  });
  node.log.write(
      "info", "drained",
      {{"moved", drained.moved.size()}, {"stored", drained.stored.size()}, {"stayed", drained.stayed}});
  return drained;
}

std::vector<sandbox::VmId> spill_forks(Node& node, const Sandbox& parent, uint32_t count,
                                       const sandbox::LifetimeChange& lifetime) {
  Fleet& fleet = *node.fleet;
  const cluster::Depot& depot = fleet.need_depot();
  const store::Entry snapshot =
      store::resolve(node.store, sandbox::create_snapshot(node.store, parent.vm.id, {}, node.log).id.hex());
  const std::string tag = "fork-" + random_hex(16);
  const std::string passport = Passport{parent, depot.push(node.store, snapshot.id, tag)}.encode();
  const ScopeExit drop([&] { depot.drop(tag, node.log); });

  std::vector<std::optional<std::pair<sandbox::VmId, cluster::Member>>> children(count);
  ScopeExit undo([&] {
    for_each_in_parallel(count, kMostAtOnce, [&](size_t i, const std::stop_token&) {
      try {
        if (const auto& child = children[i]) {
          fleet.directory.links().call(child->second, "DELETE", "/sandboxes/" + child->first.text(), {},
                                       Deadline::after(kStartTimeout));
        }
      } catch (const Error& error) {
        node.log.warn(error.what());
      }
    });
  });
  const cluster::Demand demand = cluster::Demand::of(snapshot.record);
  for_each_in_parallel(count, kMostAtOnce, [&](size_t i, const std::stop_token&) {
    place(fleet, demand, [&](const cluster::Member& member, uint64_t attempt) {
      const Json answer = fleet.directory.links().call(member, "POST", "/cluster/forks",
                                                       {{"passport", passport},
                                                        {"lifetime", lifetime},
                                                        {"request", fmt::format("{}-{}", tag, i)},
                                                        {"attempt", attempt}},
                                                       Deadline::after(kStartTimeout));
      children[i] = {sandbox::VmId::parse(answer.at("id").get<std::string>()).value(), member};
      return answer;
    });
  });
  undo.dismiss();

  std::vector<sandbox::VmId> ids;
  for (const auto& child : children) ids.push_back(child->first);
  return ids;
}

}  // namespace aenv::api
