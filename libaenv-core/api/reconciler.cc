#include "api/reconciler.h"

#include "api/custody.h"
#include "api/hidden.h"
#include "api/lifecycle.h"
#include "api/moves.h"
#include "api/shared_catalog.h"
#include "base/json.h"
#include "cluster/volumes.h"
#include "sandbox/removal.h"
#include "sandbox/tie.h"
#include "store/collection.h"
#include "store/volume.h"

namespace aenv::api {
namespace {

constexpr Milliseconds kInterval{500};
constexpr std::chrono::seconds kThoroughInterval{10};
constexpr std::chrono::seconds kJoinPatience{2};
constexpr std::chrono::seconds kResumeInterval{5};
constexpr std::chrono::minutes kFirstCollectionDelay{1};
// A prune reads every manifest in the repository.
constexpr int kCollectionsPerPrune = 36;

// One that a command on this host has paused is left for a command to resume.
bool is_to_be_stored(const Node& node, const sandbox::VmRecord& vm, bool is_stored) {
  if (vm.state != sandbox::VmState::kPaused || !can_move(node, vm)) return false;
  if (is_fenced(node, vm.id)) return !is_stored || is_newer_than_stored(node, vm.id);
  return !sandbox::is_asleep(vm) && path_exists(profile_file({node.store, vm.id}));
}

}  // namespace

Reconciler::Reconciler(Node& node, Milliseconds gc_interval) : node_(node), fleet_(*node.fleet) {
  if (gc_interval > Milliseconds(0)) {
    gc_thread_ = std::jthread([this, gc_interval](const std::stop_token& stop) {
      cluster::Collector collector(node_.store, fleet_.etcd, fleet_.name());
      for (Milliseconds delay = std::min<Milliseconds>(gc_interval, kFirstCollectionDelay);
           cluster::rest(stop, delay); delay = gc_interval) {
        if (!fleet_.stopping) collect_garbage(collector, gc_interval);
      }
    });
  }
  sandbox_thread_ = std::jthread([this](const std::stop_token& stop) {
    repeat(stop, "reconciling sandboxes", [this](bool thorough) {
      const bool in_doubt = fleet_.in_doubt.exchange(false);
      ScopeExit look_again([&] {
        if (in_doubt) fleet_.in_doubt = true;
      });
      reconcile_volumes(in_doubt);
      look_again.dismiss();
      reconcile_sandboxes(thorough || in_doubt);
    });
  });
  // This needs no etcd, but waits a moment for it, to learn what was killed while the node was away.
  resume_thread_ = std::jthread([this](const std::stop_token& stop) {
    cluster::Complaint complaint(node_.log);
    for (const Deadline patience = Deadline::after(kJoinPatience); !fleet_.joined && !patience.passed();) {
      if (!cluster::rest(stop, kInterval / 10)) return;
    }
    do {
      try {
        resume_interrupted(node_);
      } catch (const std::exception& error) {
        complaint.make("resuming what a drain paused", error);
      }
    } while (cluster::rest(stop, kResumeInterval));
  });
  // A push may take minutes, which must delay nothing else.
  store_thread_ = std::jthread([this](const std::stop_token& stop) {
    repeat(stop, "storing sandboxes", [this](bool thorough) { store_queued(thorough); });
  });
  if (auto* catalog = dynamic_cast<SharedCatalog*>(node.catalog.get())) {
    name_thread_ = std::jthread([this, catalog](const std::stop_token& stop) {
      std::optional<std::filesystem::file_time_type> seen;
      repeat(stop, "publishing names", [&](bool thorough) {
        const auto changed = std::filesystem::last_write_time(node_.store.names());
        if (std::exchange(seen, changed) != changed || thorough) catalog->pass_on_names(thorough);
      });
    });
  }
}

void Reconciler::repeat(const std::stop_token& stop, std::string_view doing,
                        const std::function<void(bool)>& pass) {
  cluster::Complaint complaint(node_.log);
  Deadline next_thorough = Deadline::after({});
  while (cluster::rest(stop, fleet_.joined ? kInterval : kInterval / 10)) {
    const bool thorough = next_thorough.passed() || !fleet_.joined;
    if (thorough) next_thorough = Deadline::after(fleet_.joined ? kThoroughInterval : std::chrono::seconds());
    try {
      if (fleet_.joined) pass(thorough);
    } catch (const std::exception& error) {
      if (cluster::is_outage(error)) next_thorough = Deadline::after({});
      complaint.make(doing, error);
    }
  }
}

void Reconciler::collect_garbage(cluster::Collector& collector, Milliseconds interval) {
  // A step that fails does not keep the next from running.
  const auto step = [&](std::string_view doing, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      node_.log.warn(fmt::format("{}: {}", doing, error.what()));
    }
  };
  step("removing abandoned VMs", [&] { sandbox::remove_abandoned_vms(node_.store, node_.log); });
  step("collecting the store's garbage", [&] { store::collect(node_.store, {}); });
  if (!fleet_.joined) return;
  if (fleet_.depot) {
    step("tagging the blobs in use", [&] { collector.tag_blobs_in_use(*fleet_.depot); });
    step("sparing the records in use", [&] { collector.spare_records_in_use(); });
  }
  step("collecting the cluster's garbage", [&] {
    if (!collector.is_first_in("collect", interval)) return;
    step("compacting etcd", [&] { collector.compact_if_filling(); });
    if (!fleet_.depot) return;
    step("removing overdue sandboxes", [&] { remove_overdue_of_gone_nodes(node_); });
    step("removing unnamed records", [&] { collector.expire_unnamed_records(); });
    step("removing tags", [&] { fleet_.garbage().sweep(); });
    if (!collector.is_first_in("prune", kCollectionsPerPrune * interval)) return;
    collector.restore_record_tags(*fleet_.depot);
    if (const uint64_t freed_bytes = fleet_.depot->prune(); freed_bytes > 0)
      node_.log.write("info", "pruned", {{"freed_bytes", freed_bytes}});
  });
}

void Reconciler::reconcile_volumes(bool in_doubt) {
  const std::vector<std::string> names = store::list_volume_names(node_.store);
  for (const std::string& name : names) {
    if (!in_doubt && volumes_.contains(name)) continue;
    if (!cluster::claim_volume(fleet_.etcd, name, fleet_.name()))
      node_.log.warn(fmt::format("another node has a volume '{}' too, and the cluster uses that one", name));
    volumes_.insert(name);
  }
  std::erase_if(volumes_, [&](const std::string& name) {
    const bool is_gone = !std::ranges::binary_search(names, name);
    if (is_gone) cluster::release_volume(fleet_.etcd, name, fleet_.name());
    return is_gone;
  });
}

// It reads no record of a VM that runs and is bound.
bool Reconciler::needs_a_look(const sandbox::VmId& id, bool is_bound, std::optional<bool> is_stored) const {
  const sandbox::VmFolder folder(node_.store, id);
  if (sandbox::is_tied(folder)) return false;
  const bool fenced = is_fenced(node_, id);
  if (is_stored == true && !fenced) return true;
  if (is_bound && (path_exists(folder.live()) || (fenced && !is_stored))) return false;
  const auto vm = folder.observe();
  if (!vm || is_hidden(*vm)) return false;
  return !is_bound || sandbox::is_overdue(*vm) || (fenced && sandbox::is_asleep(*vm)) ||
         is_to_be_stored(node_, *vm, is_stored == true);
}

void Reconciler::reconcile_sandboxes(bool thorough) {
  std::set<sandbox::VmId> bound;
  std::set<sandbox::VmId> stored;
  std::set<sandbox::VmId> suspects;
  if (thorough) {
    failing_.clear();
    for (const auto& [id, holding] : fleet_.bindings.holdings(fleet_.name())) {
      (holding.gone ? suspects : bound).insert(id);
      if (holding.stored) stored.insert(id);
    }
  } else {
    const std::lock_guard lock(fleet_.bound.mutex);
    bound = fleet_.bound.ids;
  }
  for (const sandbox::VmId& id : sandbox::list_vm_ids(node_.store)) {
    const bool is_bound = bound.erase(id) > 0;
    if (is_bound && thorough) fleet_.note_bound(id, true);
    if (const std::lock_guard lock(mutex_); !thorough && to_store_.contains(id)) continue;
    if (needs_a_look(id, is_bound, thorough ? std::optional(stored.contains(id)) : std::nullopt))
      suspects.insert(id);
  }
  suspects.merge(bound);

  std::optional<Error> failure;
  for (const sandbox::VmId& id : suspects) {
    try {
      if (!failing_.contains(id) && !fleet_.turns.is_taken(id)) reconcile(id);
    } catch (Error& error) {
      if (cluster::is_outage(error)) throw;
      failing_.insert(id);
      error.add_context(id.text());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

void Reconciler::reconcile_missing(const Turn& turn) {
  const sandbox::VmId& id = turn.id();
  const auto binding = fleet_.bindings.find(id);
  if (!binding || binding->node != fleet_.name()) {
    if (const auto holding = fleet_.bindings.holding(fleet_.name(), id))
      fleet_.bindings.acknowledge(fleet_.name(), id, *holding);
    return fleet_.note_bound(id, false);
  }
  // Unless we have seen it here, we cannot tell that anybody meant to remove it.
  if (binding->stored && !fleet_.was_bound(id)) return adopt_sandbox(node_, turn);
  unbind_sandbox(node_, turn);
}

void Reconciler::reconcile(const sandbox::VmId& id) {
  {
    const Turn turn(fleet_.turns, id);
    const auto vm = sandbox::VmFolder(node_.store, id).observe();
    if (!vm) return reconcile_missing(turn);
    const auto binding = own_binding(node_, turn);
    if (!binding) return;
    // As after etcd is restored from a backup.
    if (binding->stored && !is_fenced(node_, id)) fleet_.bindings.mark_running(id, *binding);
    if (sandbox::is_overdue(*vm)) return sandbox::remove_vms(node_.store, {id}, node_.log);
    if (is_to_be_stored(node_, *vm, binding->stored.has_value())) {
      const std::lock_guard lock(mutex_);
      to_store_.emplace(id, false);
    }
    if (!sandbox::is_asleep(*vm) || !is_fenced(node_, id) || fleet_.draining) return;
  }
  // A drain found no other node for it.
  resume_sandbox(node_, id);
}

void Reconciler::store_queued(bool thorough) {
  std::unique_lock lock(mutex_);
  const std::map<sandbox::VmId, bool> queued = to_store_;
  lock.unlock();
  std::optional<Error> failure;
  for (const auto& [id, has_failed] : queued) {
    if (has_failed && !thorough) continue;
    try {
      const Turn turn(fleet_.turns, id);
      const auto vm = sandbox::VmFolder(node_.store, id).observe();
      if (vm && is_to_be_stored(node_, *vm, false)) store_sandbox(node_, turn);
      const std::lock_guard done(mutex_);
      to_store_.erase(id);
    } catch (Error& error) {
      error.add_context(id.text());
      failure = error;
      const std::lock_guard failed(mutex_);
      to_store_[id] = true;
    }
  }
  if (failure) throw Error(*failure);
}

}  // namespace aenv::api
