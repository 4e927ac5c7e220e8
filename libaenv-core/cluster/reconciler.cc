#include "cluster/reconciler.h"

#include "cluster/etcd_ownership.h"
#include "service/hidden.h"
#include "service/lifecycle.h"
#include "cluster/moves.h"
#include "cluster/shared_catalog.h"
#include "base/json.h"
#include "cluster/volumes.h"
#include "vm/ops/removal.h"
#include "vm/model/owner_lock.h"
#include "storage/store/collection.h"
#include "storage/store/volume.h"

namespace aenv::server {
namespace {

constexpr Milliseconds kPassInterval{500};
constexpr std::chrono::seconds kThoroughInterval{10};
constexpr std::chrono::seconds kJoinPatience{2};
constexpr std::chrono::seconds kResumeInterval{5};
constexpr std::chrono::minutes kFirstCollectionDelay{1};
// A prune reads every manifest in the repository.
constexpr int kCollectionsPerPrune = 36;

// One that a command on this host has paused is left for a command to resume.
bool is_to_be_stored(const Node& node, const vm::VmRecord& vm, bool is_stored) {
  if (vm.state != vm::VmState::kPaused || !can_move(node, vm)) return false;
  if (is_fenced(node, vm.id)) return !is_stored || is_newer_than_stored(node, vm.id);
  return !vm::is_asleep(vm) && path_exists(profile_file({node.store, vm.id}));
}

}  // namespace

Reconciler::Reconciler(Node& node, Milliseconds gc_interval) : node_(node), cluster_(*node.cluster) {
  if (gc_interval > Milliseconds(0)) {
    gc_thread_ = std::jthread([this, gc_interval](const std::stop_token& stop) {
      cluster::Collector collector(node_.store, cluster_.etcd, cluster_.name());
      for (Milliseconds delay = std::min<Milliseconds>(gc_interval, kFirstCollectionDelay);
           cluster::rest(stop, delay); delay = gc_interval) {
        if (!cluster_.stopping) collect_garbage(collector, gc_interval);
      }
    });
  }
  sandbox_thread_ = std::jthread([this](const std::stop_token& stop) {
    repeat(stop, "reconciling sandboxes", [this](bool thorough) {
      const bool in_doubt = cluster_.in_doubt.exchange(false);
      ScopeExit look_again([&] {
        if (in_doubt) cluster_.in_doubt = true;
      });
      reconcile_volumes(in_doubt);
      look_again.dismiss();
      reconcile_sandboxes(thorough || in_doubt);
    });
  });
  // This needs no etcd, but waits a moment for it, to learn what was killed while the node was away.
  resume_thread_ = std::jthread([this](const std::stop_token& stop) {
    cluster::RepeatedWarning complaint(node_.log);
    for (const Deadline patience = Deadline::after(kJoinPatience); !cluster_.joined && !patience.passed();) {
      if (!cluster::rest(stop, kPassInterval / 10)) return;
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
  cluster::RepeatedWarning complaint(node_.log);
  Deadline next_thorough = Deadline::after({});
  while (cluster::rest(stop, cluster_.joined ? kPassInterval : kPassInterval / 10)) {
    const bool thorough = next_thorough.passed() || !cluster_.joined;
    if (thorough) next_thorough = Deadline::after(cluster_.joined ? kThoroughInterval : std::chrono::seconds());
    try {
      if (cluster_.joined) pass(thorough);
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
  step("removing abandoned VMs", [&] { vm::remove_abandoned_vms(node_.store, node_.log); });
  step("collecting the store's garbage", [&] { store::collect(node_.store, {}); });
  if (!cluster_.joined) return;
  if (cluster_.repository) {
    step("tagging the blobs in use", [&] { collector.tag_blobs_in_use(*cluster_.repository); });
    step("sparing the records in use", [&] { collector.spare_records_in_use(); });
  }
  step("collecting the cluster's garbage", [&] {
    if (!collector.is_first_in("collect", interval)) return;
    step("compacting etcd", [&] { collector.compact_if_filling(); });
    if (!cluster_.repository) return;
    step("removing overdue sandboxes", [&] { remove_overdue_of_gone_nodes(node_); });
    step("removing unnamed records", [&] { collector.expire_unnamed_records(); });
    step("removing tags", [&] { cluster_.garbage().sweep(); });
    if (!collector.is_first_in("prune", kCollectionsPerPrune * interval)) return;
    collector.restore_record_tags(*cluster_.repository);
    if (const uint64_t freed_bytes = cluster_.repository->prune(); freed_bytes > 0)
      node_.log.write("info", "pruned", {{"freed_bytes", freed_bytes}});
  });
}

void Reconciler::reconcile_volumes(bool in_doubt) {
  const std::vector<std::string> names = store::list_volume_names(node_.store);
  for (const std::string& name : names) {
    if (!in_doubt && volumes_.contains(name)) continue;
    if (!cluster::claim_volume(cluster_.etcd, name, cluster_.name()))
      node_.log.warn(fmt::format("another node has a volume '{}' too, and the cluster uses that one", name));
    volumes_.insert(name);
  }
  std::erase_if(volumes_, [&](const std::string& name) {
    const bool is_gone = !std::ranges::binary_search(names, name);
    if (is_gone) cluster::release_volume(cluster_.etcd, name, cluster_.name());
    return is_gone;
  });
}

// It reads no record of a VM that runs and is bound.
bool Reconciler::needs_a_look(const vm::VmId& id, bool is_bound, std::optional<bool> is_stored) const {
  const vm::VmFolder folder(node_.store, id);
  if (vm::has_owner(folder)) return false;
  const bool fenced = is_fenced(node_, id);
  if (is_stored == true && !fenced) return true;
  if (is_bound && (path_exists(folder.live()) || (fenced && !is_stored))) return false;
  const auto vm = folder.observe();
  if (!vm || is_hidden(*vm)) return false;
  return !is_bound || vm::is_overdue(*vm) || (fenced && vm::is_asleep(*vm)) ||
         is_to_be_stored(node_, *vm, is_stored == true);
}

void Reconciler::reconcile_sandboxes(bool thorough) {
  std::set<vm::VmId> bound;
  std::set<vm::VmId> stored;
  std::set<vm::VmId> suspects;
  if (thorough) {
    failing_.clear();
    for (const auto& [id, holding] : cluster_.bindings.holdings(cluster_.name())) {
      (holding.gone ? suspects : bound).insert(id);
      if (holding.stored) stored.insert(id);
    }
  } else {
    const std::lock_guard lock(cluster_.bound.mutex);
    bound = cluster_.bound.ids;
  }
  for (const vm::VmId& id : vm::list_vm_ids(node_.store)) {
    const bool is_bound = bound.erase(id) > 0;
    if (is_bound && thorough) cluster_.note_bound(id, true);
    if (const std::lock_guard lock(mutex_); !thorough && to_store_.contains(id)) continue;
    if (needs_a_look(id, is_bound, thorough ? std::optional(stored.contains(id)) : std::nullopt))
      suspects.insert(id);
  }
  suspects.merge(bound);

  std::optional<Error> failure;
  for (const vm::VmId& id : suspects) {
    try {
      if (!failing_.contains(id) && !cluster_.turns.is_taken(id)) reconcile(id);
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
  const vm::VmId& id = turn.id();
  const auto binding = cluster_.bindings.find(id);
  if (!binding || binding->node != cluster_.name()) {
    if (const auto holding = cluster_.bindings.holding(cluster_.name(), id))
      cluster_.bindings.acknowledge(cluster_.name(), id, *holding);
    return cluster_.note_bound(id, false);
  }
  // Unless we have seen it here, we cannot tell that anybody meant to remove it.
  if (binding->stored && !cluster_.was_bound(id)) return adopt_sandbox(node_, turn);
  unbind_sandbox(node_, turn);
}

void Reconciler::reconcile(const vm::VmId& id) {
  {
    const Turn turn(cluster_.turns, id);
    const auto vm = vm::VmFolder(node_.store, id).observe();
    if (!vm) return reconcile_missing(turn);
    const auto binding = own_binding(node_, turn);
    if (!binding) return;
    // As after etcd is restored from a backup.
    if (binding->stored && !is_fenced(node_, id)) cluster_.bindings.mark_running(id, *binding);
    if (vm::is_overdue(*vm)) return vm::remove_vms(node_.store, {id}, node_.log);
    if (is_to_be_stored(node_, *vm, binding->stored.has_value())) {
      const std::lock_guard lock(mutex_);
      to_store_.emplace(id, false);
    }
    if (!vm::is_asleep(*vm) || !is_fenced(node_, id) || cluster_.draining) return;
  }
  // A drain found no other node for it.
  resume_sandbox(node_, id);
}

void Reconciler::store_queued(bool thorough) {
  std::unique_lock lock(mutex_);
  const std::map<vm::VmId, bool> queued = to_store_;
  lock.unlock();
  std::optional<Error> failure;
  for (const auto& [id, has_failed] : queued) {
    if (has_failed && !thorough) continue;
    try {
      const Turn turn(cluster_.turns, id);
      const auto vm = vm::VmFolder(node_.store, id).observe();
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

}  // namespace aenv::server
