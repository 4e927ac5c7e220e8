#include "cluster/reconciler.h"

// Each pass has two stages. First it looks at every VM without a lock, and picks those that may need repair.
// Then it takes the lock of each picked VM, gathers the evidence again, and makes the repairs that
// repairs_for returns. A VM whose lock is taken is skipped, since the lock's holder is changing the VM's
// state.

#include "base/json.h"
#include "cluster/background.h"
#include "cluster/drain.h"
#include "cluster/fence.h"
#include "cluster/shared_catalog.h"
#include "service/hidden.h"
#include "storage/store/collection.h"
#include "storage/store/volume.h"
#include "vm/model/owner_lock.h"
#include "vm/ops/removal.h"

namespace aenv::cluster {
namespace {

constexpr Milliseconds kPassInterval{500};
constexpr std::chrono::seconds kThoroughInterval{10};
constexpr std::chrono::seconds kJoinTimeout{2};
constexpr std::chrono::seconds kResumeInterval{5};
constexpr std::chrono::minutes kFirstCollectionDelay{1};
// A prune reads every manifest in the repository, so it runs only once in this many collections.
constexpr int kCollectionsPerPrune = 36;

}  // namespace

Reconciler::Reconciler(const ThisNode& node, Milliseconds gc_interval) : node_(node), cluster_(node.cluster) {
  if (gc_interval > Milliseconds(0)) {
    gc_thread_ = std::jthread([this, gc_interval](const std::stop_token& stop) {
      Collector collector(cluster_.store, cluster_.etcd, cluster_.name());
      for (Milliseconds delay = std::min<Milliseconds>(gc_interval, kFirstCollectionDelay);
           sleep_unless_stopped(stop, delay); delay = gc_interval) {
        if (!cluster_.stopping) collect_garbage(collector, gc_interval);
      }
    });
  }
  vm_thread_ = std::jthread([this](const std::stop_token& stop) {
    repeat(stop, "reconciling sandboxes", [this](bool thorough) {
      const bool in_doubt = cluster_.in_doubt.exchange(false);
      ScopeExit stay_in_doubt([&] {
        if (in_doubt) cluster_.in_doubt = true;
      });
      reconcile_volumes(in_doubt);
      stay_in_doubt.dismiss();
      reconcile_vms(thorough || in_doubt);
    });
  });
  // Resuming the VMs that a drain interrupted works without etcd. The thread still waits a moment for the
  // node to join, to learn which VMs were removed while the node was away.
  resume_thread_ = std::jthread([this](const std::stop_token& stop) {
    RepeatedWarning warning(cluster_.log);
    for (const Deadline deadline = Deadline::after(kJoinTimeout); !cluster_.joined && !deadline.passed();) {
      if (!sleep_unless_stopped(stop, kPassInterval / 10)) return;
    }
    do {
      try {
        resume_interrupted(node_);
      } catch (const std::exception& error) {
        warning.report("resuming what a drain paused", error);
      }
    } while (sleep_unless_stopped(stop, kResumeInterval));
  });
  // Storing has its own thread, because a push may take minutes and must delay nothing else.
  store_thread_ = std::jthread([this](const std::stop_token& stop) {
    repeat(stop, "storing sandboxes", [this](bool thorough) { store_queued(thorough); });
  });
  if (cluster_.catalog) {
    name_thread_ = std::jthread([this](const std::stop_token& stop) {
      std::optional<std::filesystem::file_time_type> seen;
      repeat(stop, "publishing names", [&](bool thorough) {
        const auto changed = std::filesystem::last_write_time(cluster_.store.names());
        if (std::exchange(seen, changed) != changed || thorough)
          cluster_.catalog->publish_local_names(thorough);
      });
    });
  }
}

void Reconciler::repeat(const std::stop_token& stop, std::string_view doing,
                        const std::function<void(bool)>& pass) {
  RepeatedWarning warning(cluster_.log);
  Deadline next_thorough = Deadline::after({});
  while (sleep_unless_stopped(stop, cluster_.joined ? kPassInterval : kPassInterval / 10)) {
    const bool thorough = next_thorough.passed() || !cluster_.joined;
    if (thorough)
      next_thorough = Deadline::after(cluster_.joined ? kThoroughInterval : std::chrono::seconds());
    try {
      if (cluster_.joined) pass(thorough);
    } catch (const std::exception& error) {
      if (is_outage(error)) next_thorough = Deadline::after({});
      warning.report(doing, error);
    }
  }
}

void Reconciler::collect_garbage(Collector& collector, Milliseconds interval) {
  // A step that fails does not keep the next from running.
  const auto step = [&](std::string_view doing, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      cluster_.log.warn(fmt::format("{}: {}", doing, error.what()));
    }
  };
  step("removing abandoned VMs", [&] { vm::remove_abandoned_vms(cluster_.store, cluster_.log); });
  step("collecting the store's garbage", [&] { store::collect(cluster_.store, {}); });
  if (!cluster_.joined) return;
  if (cluster_.repository) {
    step("tagging the blobs in use", [&] { collector.tag_blobs_in_use(*cluster_.repository); });
    step("sparing the records in use", [&] { collector.spare_records_in_use(); });
  }
  step("collecting the cluster's garbage", [&] {
    if (!collector.is_first_in("collect", interval)) return;
    step("compacting etcd", [&] { collector.compact_if_filling(); });
    if (!cluster_.repository) return;
    step("removing overdue sandboxes", [&] { cluster_.ownership.remove_overdue_of_gone_nodes(); });
    step("removing unnamed records", [&] { collector.expire_unnamed_records(); });
    step("removing tags", [&] { cluster_.garbage().sweep(); });
    if (!collector.is_first_in("prune", kCollectionsPerPrune * interval)) return;
    collector.restore_record_tags(*cluster_.repository);
    if (const uint64_t freed_bytes = cluster_.repository->prune(); freed_bytes > 0)
      cluster_.log.write("info", "pruned", {{"freed_bytes", freed_bytes}});
  });
}

void Reconciler::reconcile_volumes(bool in_doubt) {
  const std::vector<std::string> names = store::list_volume_names(cluster_.store);
  for (const std::string& name : names) {
    if (!in_doubt && volumes_.contains(name)) continue;
    if (!cluster_.ownership.claim_volume(name))
      cluster_.log.warn(
          fmt::format("another node has a volume '{}' too, and the cluster uses that one", name));
    volumes_.insert(name);
  }
  std::erase_if(volumes_, [&](const std::string& name) {
    const bool is_gone = !std::ranges::binary_search(names, name);
    if (is_gone) cluster_.ownership.release_volume(name);
    return is_gone;
  });
}

std::map<vm::VmId, EtcdView> Reconciler::list_views(bool thorough) {
  std::map<vm::VmId, EtcdView> views;
  if (!thorough) {
    for (const vm::VmId& id : cluster_.ownership.seen_here()) views[id] = EtcdView::kRunningHere;
    return views;
  }
  for (const auto& [id, holding] : cluster_.bindings.holdings(cluster_.name()))
    views[id] = holding.gone     ? EtcdView::kReleased
                : holding.stored ? EtcdView::kStoredHere
                                 : EtcdView::kRunningHere;
  return views;
}

// This takes no lock and does not ask etcd, so either answer may be wrong. `repair` catches a wrong true by
// looking again, and a later pass catches a wrong false.
bool Reconciler::may_need_repair(const vm::VmId& id, EtcdView view, bool thorough) {
  const vm::VmFolder folder(cluster_.store, id);
  if (view == EtcdView::kReleased) return true;
  // A VM that still has an owner lock has not been kept yet. Binding it is left to whoever is starting it.
  if (vm::has_owner(folder)) return false;
  // Most VMs are running and bound, or else stored, and their records are not worth reading twice a second.
  if (view == EtcdView::kRunningHere && path_exists(folder.live())) return false;
  if (view == EtcdView::kRunningHere && !thorough && is_fenced(folder)) return false;
  const auto record = folder.observe();
  if (!record || service::is_hidden(*record)) return false;
  return !repairs_for({true, read_fence(folder), view}, cluster_.ownership.circumstances_of(id, record))
              .empty();
}

void Reconciler::reconcile_vms(bool thorough) {
  if (thorough) failing_.clear();
  std::map<vm::VmId, EtcdView> views = list_views(thorough);
  std::set<vm::VmId> suspects;
  for (const vm::VmId& id : vm::list_vm_ids(cluster_.store)) {
    const auto known = views.extract(id);
    const EtcdView view = known ? known.mapped() : EtcdView::kNothing;
    if (thorough && (view == EtcdView::kRunningHere || view == EtcdView::kStoredHere))
      cluster_.ownership.note_seen_here(id, true);
    if (const std::lock_guard lock(queue_mutex_); !thorough && to_store_.contains(id)) continue;
    if (may_need_repair(id, view, thorough)) suspects.insert(id);
  }
  // The VMs that are left in `views` have no folder here.
  for (const auto& [id, view] : views) suspects.insert(id);

  std::optional<Error> failure;
  for (const vm::VmId& id : suspects) {
    try {
      if (!failing_.contains(id) && !cluster_.ownership.is_locked(id)) repair(id);
    } catch (Error& error) {
      if (is_outage(error)) throw;
      failing_.insert(id);
      error.add_context(id.text());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

void Reconciler::repair(const vm::VmId& id) {
  EtcdOwnership& ownership = cluster_.ownership;
  bool wakes = false;
  {
    const VmLock lock = ownership.lock(id);
    const auto [evidence, binding] = ownership.examine(lock);
    const auto record = vm::VmFolder(cluster_.store, id).observe();
    for (const Repair step : repairs_for(evidence, ownership.circumstances_of(id, record))) {
      switch (step) {
        case Repair::kBind:
        case Repair::kReport:  // for a duplicate, `bind` throws an error that says what to do
          if (!ownership.bind(lock)) return;
          break;
        case Repair::kMarkRunning:
          cluster_.bindings.mark_running(id, binding.value());
          break;
        case Repair::kStore: {
          const std::lock_guard queue_lock(queue_mutex_);
          to_store_.emplace(id, false);
          break;
        }
        case Repair::kWake:
          wakes = true;
          break;
        case Repair::kRemove:
          vm::remove_vms(cluster_.store, {id}, cluster_.log);
          break;
        case Repair::kUnbind:
          ownership.unbind(lock);
          break;
        case Repair::kFetch:
          ownership.adopt(lock);
          break;
        case Repair::kDropCopy:
          ownership.drop_copy(lock);
          break;
      }
    }
  }
  // The VM is woken only after its lock is released, because the service takes that lock itself.
  if (wakes) node_.service.wake(id);
}

void Reconciler::store_queued(bool thorough) {
  EtcdOwnership& ownership = cluster_.ownership;
  std::unique_lock queue_lock(queue_mutex_);
  const std::map<vm::VmId, bool> queued = to_store_;
  queue_lock.unlock();

  std::optional<Error> failure;
  for (const auto& [id, has_failed] : queued) {
    if (has_failed && !thorough) continue;
    try {
      const VmLock lock = ownership.lock(id);
      const auto circumstances = ownership.circumstances_of(id, vm::VmFolder(cluster_.store, id).observe());
      if (std::ranges::count(repairs_for(ownership.examine(lock).evidence, circumstances), Repair::kStore) >
          0)
        ownership.store(lock);
      const std::lock_guard done(queue_mutex_);
      to_store_.erase(id);
    } catch (Error& error) {
      error.add_context(id.text());
      failure = error;
      const std::lock_guard failed(queue_mutex_);
      to_store_[id] = true;
    }
  }
  if (failure) throw Error(*failure);
}

}  // namespace aenv::cluster
