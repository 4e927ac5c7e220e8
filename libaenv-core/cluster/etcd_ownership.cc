#include "cluster/etcd_ownership.h"

// The transitions of ownership_state.h. They assume that the caller holds the VM's lock, that only this
// process changes the VM's fence, and that any call to etcd may have been carried out although it failed.
// Commands on this host may still resume, change or remove the VM at any time, and only the fence keeps them
// from resuming it.

#include <algorithm>
#include <list>

#include "cluster/cluster.h"
#include "cluster/fence.h"
#include "cluster/migration_record.h"
#include "vm/ops/removal.h"
#include "vm/ops/snapshot.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::cluster {
namespace {

[[noreturn]] void fail_not_here(const vm::VmId& id) {
  fail(ErrorCode::kNotHere, "sandbox {} has moved to another node, or been removed", id.text());
}

bool is_snapshot_of(const store::Store& store, const store::RecordId& snapshot, const vm::VmRecord& vm) {
  const auto record = store::find_record(store, snapshot);
  const store::LayerList layers = vm::published_of(vm.checkpoint.all_layers());
  return record && layers.size() == vm.checkpoint.all_layers().size() &&
         std::ranges::is_permutation(record->all_layers(), layers, {}, &store::LayerRef::digest,
                                     &store::LayerRef::digest);
}

}  // namespace

vm::VmFolder EtcdOwnership::folder_of(const vm::VmId& id) const { return {cluster_.store, id}; }

bool EtcdOwnership::can_move(const vm::VmRecord& record) const {
  return cluster_.repository && !cluster_.repository->why_cannot_leave(record);
}

std::set<vm::VmId> EtcdOwnership::seen_here() {
  const std::lock_guard lock(seen_mutex_);
  return seen_here_;
}

void EtcdOwnership::note_seen_here(const vm::VmId& id, bool is_here) {
  const std::lock_guard lock(seen_mutex_);
  is_here ? void(seen_here_.insert(id)) : void(seen_here_.erase(id));
}

EtcdOwnership::Examination EtcdOwnership::examine(const VmLock& lock) {
  const vm::VmFolder folder = folder_of(lock.id());
  Examination found{{path_exists(folder.record_file()), read_fence(folder)},
                    cluster_.bindings.find(lock.id())};
  EtcdView& view = found.evidence.etcd;
  if (found.binding && found.binding->node == cluster_.name()) {
    view = found.binding->stored ? EtcdView::kStoredHere : EtcdView::kRunningHere;
    if (found.evidence.has_copy) note_seen_here(lock.id(), true);
    return found;
  }
  const auto holding = cluster_.bindings.holding(cluster_.name(), lock.id());
  view = holding && holding->gone ? EtcdView::kReleased
         : found.binding          ? EtcdView::kElsewhere
                                  : EtcdView::kNothing;
  if (!found.evidence.has_copy) note_seen_here(lock.id(), false);
  return found;
}

Circumstances EtcdOwnership::circumstances_of(const vm::VmId& id, const std::optional<vm::VmRecord>& record) {
  Circumstances found{.is_draining = cluster_.draining};
  if (record) {
    found.is_paused = record->state == vm::VmState::kPaused;
    found.is_asleep = vm::is_asleep(*record);
    found.is_overdue = vm::is_overdue(*record);
    found.can_move = can_move(*record);
    found.has_profile = path_exists(folder_of(id).profile_file());
  }
  const std::lock_guard lock(seen_mutex_);
  found.was_seen_here = seen_here_.contains(id);
  return found;
}

std::optional<Binding> EtcdOwnership::bind(const VmLock& lock) {
  const vm::VmId& id = lock.id();
  // If the first try fails, a VM on another node already has this VM's name, so the next try binds this VM
  // without a name.
  for (bool with_name = true;; with_name = false) {
    auto [evidence, binding] = examine(lock);
    switch (state_of(evidence)) {
      case OwnershipState::kOwned:
      case OwnershipState::kStoring:
      case OwnershipState::kStored:
      case OwnershipState::kUnfenced:
      case OwnershipState::kMissing:
        return binding;
      case OwnershipState::kReleased:
        drop_copy(lock);
        return std::nullopt;
      case OwnershipState::kAbsent:
        return std::nullopt;
      case OwnershipState::kDuplicate:
        fail(ErrorCode::kConflict, "VM {} is bound to node {}, but is here too; remove one of them",
             id.text(), binding.value().node.text());
      case OwnershipState::kUnbound:
        break;
    }
    const std::string name = vm::load_vm(cluster_.store, id).name;
    // If etcd has lost its data, the repository may still have a tag for an earlier pause of this VM. Only
    // tags that are listed as garbage are ever removed, so list this one.
    if (cluster_.repository && path_exists(folder_of(id).profile_file()))
      cluster_.garbage().add(ClusterRepository::tag_of(id), GarbageEntry::for_push());
    cluster_.bindings.add(id, {.node = cluster_.name(), .name = with_name ? name : ""});
  }
}

Binding EtcdOwnership::require_binding(const VmLock& lock) {
  auto binding = bind(lock);
  if (!binding) fail_not_here(lock.id());
  return std::move(*binding);
}

void EtcdOwnership::drop_copy(const VmLock& lock) {
  const vm::VmId& id = lock.id();
  vm::remove_vms(cluster_.store, {id}, cluster_.log);
  // Sync the removal before removing the tombstone. Otherwise a power cut could bring the copy back with no
  // tombstone, and the copy would be kUnbound and run again.
  sync_path(cluster_.store.vms());
  note_seen_here(id, false);
  if (const auto holding = cluster_.bindings.holding(cluster_.name(), id); holding && holding->gone)
    cluster_.bindings.acknowledge(cluster_.name(), id, *holding);
}

void EtcdOwnership::settle(const vm::VmId& id) {
  // Only a fenced VM can have moved to another node, so an unfenced VM needs no call to etcd.
  if (!is_locked(id) && !is_fenced(folder_of(id))) return;
  const VmLock held = lock(id);
  if (is_fenced(folder_of(id))) bind(held);
}

void EtcdOwnership::erase_released(std::vector<vm::VmRecord>& records) try {
  if (!cluster_.joined) return;
  auto holdings = cluster_.bindings.holdings(cluster_.name());
  std::erase_if(records, [&](const vm::VmRecord& record) { return holdings[record.id].gone; });
} catch (const Error& error) {
  // No VM can move while etcd is unreachable, so the listing is left as it is.
  if (!is_etcd_failure(error)) throw;
}

// An earlier attempt to store the VM may have taken the snapshot already.
store::RecordId EtcdOwnership::snapshot_of_paused(store::Workspace& workspace, const vm::VmRecord& record) {
  if (is_snapshot_of(cluster_.store, record.checkpoint.parent, record)) return record.checkpoint.parent;
  return vm::create_snapshot(workspace, record.id, {.purpose = "a pause"}, cluster_.log).id;
}

bool EtcdOwnership::store(const VmLock& lock) {
  const vm::VmId& id = lock.id();
  const vm::VmFolder folder = folder_of(id);
  std::optional<Binding> binding = require_binding(lock);
  if (const auto paused = vm::lock_if_paused(cluster_.store, id)) {
    raise_fence(folder);
  } else {
    return false;
  }
  ScopeExit undo([&] {
    if (read_fence(folder) == Fence::kUnannounced) lift_fence(folder);
  });

  store::Workspace workspace(cluster_.store);
  const store::RecordId snapshot = snapshot_of_paused(workspace, vm::load_vm(cluster_.store, id));
  const std::string tag = ClusterRepository::tag_of(id);
  if (!binding->was_stored) cluster_.garbage().add(tag, {});
  const Digest manifest = cluster_.metrics.stage(
      "store", [&] { return cluster_.require_repository().push(cluster_.store, snapshot, tag); });
  announce_fence(folder);
  undo.dismiss();

  const vm::VmRecord record = vm::load_vm(cluster_.store, id);
  if (!is_snapshot_of(cluster_.store, snapshot, record))
    fail(ErrorCode::kConflict, "sandbox {} changed while it was being stored", id.text());
  const vm::Profile profile = vm::profile_of(cluster_.store, record);
  const std::string migration_record = MigrationRecord{record, profile, manifest}.encode();
  while (!cluster_.bindings.mark_stored(id, *binding, snapshot, migration_record)) {
    binding = bind(lock);
    if (binding) continue;
    // A client has removed the VM during the push, perhaps before the tag existed.
    cluster_.garbage().add(tag, {});
    cluster_.garbage().try_remove(tag, cluster_.log);
    fail_not_here(id);
  }
  // The VM is stored even if updating the fence fails. The reconciler would then just store the VM once more.
  const ScopeExit note([&] { mark_fence_current(folder, record, profile); });
  return true;
}

void EtcdOwnership::note_pause(const VmLock& lock) {
  const vm::VmFolder folder = folder_of(lock.id());
  const auto record = folder.observe();
  if (!record) fail_not_here(lock.id());
  if (!can_move(*record)) return;
  try {
    // The reconciler stores any paused VM that has a profile. Writing the profile first makes it finish the
    // job if we fail.
    if (!path_exists(folder.profile_file()))
      vm::write_profile(folder, vm::profile_of(cluster_.store, *record), Durability::kPowerCut);
    if (!store(lock)) fail(ErrorCode::kUnavailable, "a command has resumed it");
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotHere) throw;
    // The error must never be kConflict, because the E2B SDKs take that HTTP status for a successful pause.
    fail(ErrorCode::kUnavailable, "sandbox {} is paused on its node, but not yet stored: {}; pause it again",
         lock.id().text(), error.what());
  }
}

void EtcdOwnership::note_change(const VmLock& lock) {
  if (is_fenced(folder_of(lock.id()))) store(lock);
}

void EtcdOwnership::claim(const VmLock& lock) {
  const vm::VmFolder folder = folder_of(lock.id());
  const Fence fence = read_fence(folder);
  if (fence == Fence::kNone) return;
  if (cluster_.draining) fail(ErrorCode::kOverloaded, "the node is draining");
  // The binding is rewritten even if it is not marked as stored. Rewriting changes its revision, so a
  // `mark_stored` that is still on its way to etcd fails.
  while (is_announced(fence) && !cluster_.bindings.mark_running(lock.id(), require_binding(lock))) {
  }
  lift_fence(folder);
}

// Makes a paused and fenced VM in this state directory from a migration record.
void EtcdOwnership::unpack(std::string_view migration_record) {
  auto [record, profile, manifest] = MigrationRecord::decode(migration_record);
  store::Workspace workspace(cluster_.store);
  const store::RecordId snapshot = cluster_.require_repository().pull(workspace, manifest);
  record.checkpoint.oci_config = store::resolve(cluster_.store, snapshot.hex()).record.oci_config;
  vm::lease(workspace, record.checkpoint);

  const vm::VmFolder draft(cluster_.store, workspace.folder() / record.id.text());
  make_directories(draft.path());
  const FileLock lock = FileLock::acquire(draft.lock_file(), LockMode::kExclusive);
  draft.write(record, Durability::kPowerCut);
  vm::write_profile(draft, profile, Durability::kPowerCut);
  mark_fence_current(draft, record, profile);
  vm::register_vm(cluster_.store, draft, record);
  vm::sync_registration(cluster_.store, record);
}

void EtcdOwnership::adopt(const VmLock& lock) {
  const vm::VmId& id = lock.id();
  Bindings& bindings = cluster_.bindings;
  ScopeExit reconcile([&] { cluster_.in_doubt = true; });
  for (;;) {
    const auto binding = bindings.find(id);
    if (!binding) fail(ErrorCode::kNotFound, "no sandbox '{}'", id.text());
    if (binding->node == cluster_.name() && path_exists(folder_of(id).path())) break;
    if (!binding->stored)
      fail(ErrorCode::kConflict, "sandbox {} runs on node {}", id.text(), binding->node.text());
    const auto migration_record = bindings.migration_record(binding->node, id);
    if (!migration_record) {
      const auto now = bindings.find(id);
      if (now && now->revision == binding->revision)
        fail(ErrorCode::kDamaged, "etcd lacks the description of sandbox {}", id.text());
      continue;
    }
    if (!bindings.prepare_move(id, *binding, cluster_.name())) continue;
    // A stale copy may be left from when the VM was last on this node.
    vm::remove_vms(cluster_.store, {id}, cluster_.log);
    cluster_.metrics.stage("adopt", [&] { unpack(*migration_record); });
    if (bindings.move(id, *binding, cluster_.name(), *migration_record)) break;
    drop_copy(lock);
  }
  note_seen_here(id, true);
  reconcile.dismiss();
}

bool EtcdOwnership::unbind(const VmLock& lock, Unbinding which) {
  const vm::VmId& id = lock.id();
  std::optional<Binding> last;
  while (const auto binding = cluster_.bindings.find(id)) {
    if (which == Unbinding::kOnlyOwn && binding->node != cluster_.name()) break;
    last = binding;
    const bool has_copy = path_exists(folder_of(id).path());
    if (cluster_.bindings.remove(id, *binding, has_copy ? NodeName() : cluster_.name())) break;
  }
  note_seen_here(id, false);
  if (last && last->was_stored && cluster_.repository)
    cluster_.garbage().try_remove(ClusterRepository::tag_of(id), cluster_.log);
  return last.has_value();
}

void EtcdOwnership::remove(const std::vector<vm::VmId>& ids, Progress& progress) {
  // The locks are taken in the order of the IDs, so that two such calls cannot wait for each other.
  std::list<VmLock> locks;
  std::vector<vm::VmId> unfenced;
  std::optional<vm::VmId> missing;
  for (const vm::VmId& id : std::set(ids.begin(), ids.end())) {
    const VmLock& held = locks.emplace_back(mutexes_, id);
    if (!path_exists(folder_of(id).path())) {
      missing = id;
    } else if (!is_fenced(folder_of(id))) {
      unfenced.push_back(id);
      continue;
    } else {
      // Removing only our copy would not end a stored VM, which any node can take over, and which may be
      // moving just now. The VM is therefore removed from etcd first.
      unbind(held);
      drop_copy(held);
    }
    locks.pop_back();
  }
  // Unfenced VMs exist only on this node, so they can be removed while etcd is unreachable. They are then
  // kMissing until the reconciler removes their bindings.
  vm::remove_vms(cluster_.store, unfenced, progress);
  try {
    for (const VmLock& held : locks) {
      // If the VM was kDuplicate, its binding belongs to the other node's copy, which stays.
      if (cluster_.joined) unbind(held, Unbinding::kOnlyOwn);
    }
  } catch (const Error& error) {
    if (!is_etcd_failure(error)) throw;
  }
  if (missing) fail_not_here(*missing);
}

void EtcdOwnership::remove_overdue_of_gone_nodes() {
  Bindings& bindings = cluster_.bindings;
  for (const NodeName& name : bindings.nodes_with_stored()) {
    if (cluster_.etcd.get(node_info_key(name))) continue;
    for (const std::string& migration_record : bindings.migration_records(name)) {
      const vm::VmRecord record = MigrationRecord::decode(migration_record).vm;
      const auto binding = vm::is_overdue(record) ? bindings.find(record.id) : std::nullopt;
      // The VM's deadline may have changed before we read the binding, so we read the migration record again.
      // A later change of the deadline rewrites the binding too, which makes the removal fail.
      if (binding && binding->node == name && bindings.migration_record(name, record.id) == migration_record)
        bindings.remove(record.id, *binding, {});
    }
  }
}

}  // namespace aenv::cluster
