#include "cluster/etcd_ownership.h"

#include "cluster/migration_record.h"
#include "base/json.h"
#include "vm/ops/lifecycle.h"
#include "vm/ops/removal.h"
#include "vm/ops/snapshot.h"

namespace aenv::server {
namespace {

// A fence is empty for as long as etcd cannot have heard of it.
constexpr std::string_view kAnnounced = "stored\n";

Path fence_of(const Node& node, const vm::VmId& id) { return vm::VmFolder(node.store, id).fence(); }

[[noreturn]] void not_here(const vm::VmId& id) {
  throw NotHere(404, fmt::format("sandbox {} has moved to another node, or been removed", id.text()));
}

bool is_snapshot_of(const Node& node, const store::RecordId& snapshot, const vm::VmRecord& vm) {
  const auto record = store::find_record(node.store, snapshot);
  const store::LayerList layers = vm::published_of(vm.checkpoint.all_layers());
  return record && layers.size() == vm.checkpoint.all_layers().size() &&
         std::ranges::is_permutation(record->all_layers(), layers, {}, &store::LayerRef::digest,
                                     &store::LayerRef::digest);
}

// An earlier attempt may have made one already.
store::RecordId snapshot_of(Node& node, const vm::VmRecord& vm) {
  return is_snapshot_of(node, vm.checkpoint.parent, vm)
             ? vm.checkpoint.parent
             : vm::create_snapshot(node.store, vm.id, {.purpose = "a pause"}, node.log).id;
}

// Makes a paused VM of it, fenced.
void unpack(Node& node, MigrationRecord migration_record) {
  store::Workspace workspace(node.store);
  const store::RecordId snapshot = node.cluster->require_repository().pull(workspace, migration_record.manifest);
  vm::VmRecord& vm = migration_record.sandbox.vm;
  vm.checkpoint.oci_config = store::resolve(node.store, snapshot.hex()).record.oci_config;
  vm::lease(workspace, vm.checkpoint);

  const vm::VmFolder draft(node.store, workspace.folder() / vm.id.text());
  make_directories(draft.path());
  const FileLock lock = FileLock::acquire(draft.lock_file(), LockMode::kExclusive);
  draft.write(vm, Durability::kPowerCut);
  write_profile(draft, migration_record.sandbox.profile, Durability::kPowerCut);
  write_file_atomically(draft.fence(), kAnnounced);
  vm::register_vm(node.store, draft, vm);
  vm::sync_registration(node.store, vm);
}

}  // namespace

bool is_fenced(const Node& node, const vm::VmId& id) { return path_exists(fence_of(node, id)); }

bool may_be_stored(const Node& node, const vm::VmId& id) {
  return !read_file_if_exists(fence_of(node, id)).value_or("").empty();
}

bool is_newer_than_stored(const Node& node, const vm::VmId& id) {
  const vm::VmFolder folder(node.store, id);
  std::error_code missing;
  const auto changed = [&](const Path& file) { return std::filesystem::last_write_time(file, missing); };
  return std::max(changed(folder.record_file()), changed(profile_file(folder))) > changed(folder.fence());
}

bool can_move(const Node& node, const vm::VmRecord& vm) {
  return node.cluster && node.cluster->repository && vm.volumes.empty();
}

std::optional<cluster::Binding> own_binding(Node& node, const Turn& turn) {
  Cluster& cluster = *node.cluster;
  const vm::VmId& id = turn.id();
  for (bool with_name = true;; with_name = false) {
    auto binding = cluster.bindings.find(id);
    if (binding && binding->node == cluster.name()) {
      cluster.note_bound(id, true);
      return binding;
    }
    if (cluster.bindings.holding(cluster.name(), id).value_or(cluster::Bindings::Holding()).gone) {
      drop_copy(node, turn);
      return std::nullopt;
    }
    // Only an etcd that has lost changes comes to this, and then nobody can tell which is the newer.
    if (binding)
      refuse(409, "VM {} is bound to node {}, but is here too; remove one of them", id.text(),
             binding->node.text());
    // A command on this host has made it, or etcd has lost its data. Another node's VM may have its name.
    const std::string name = vm::load_vm(node.store, id).name;
    // Only a sandbox that the API has made or paused can have left a pause in the repository.
    if (cluster.repository && path_exists(profile_file({node.store, id})))
      cluster.garbage().list(cluster::ClusterRepository::tag_of(id), cluster::GarbageEntry::for_push());
    cluster.bindings.add(id, {.node = cluster.name(), .name = with_name ? name : ""});
  }
}

void drop_copy(Node& node, const Turn& turn) {
  Cluster& cluster = *node.cluster;
  vm::remove_vms(node.store, {turn.id()}, node.log);
  // Once the word is taken back, a copy that a power cut restored would pass for a new VM.
  sync_path(node.store.vms());
  cluster.note_bound(turn.id(), false);
  if (const auto holding = cluster.bindings.holding(cluster.name(), turn.id()); holding && holding->gone)
    cluster.bindings.acknowledge(cluster.name(), turn.id(), *holding);
}

bool store_sandbox(Node& node, const Turn& turn) {
  Cluster& cluster = *node.cluster;
  const vm::VmId& id = turn.id();
  auto binding = own_binding(node, turn);
  if (!binding) not_here(id);

  const Path fence = fence_of(node, id);
  {
    Json unused;
    const auto held = vm::ask_or_hold(node.store, id, Json(), LockMode::kExclusive, unused);
    if (!held) return false;
    if (!path_exists(fence)) write_file_atomically(fence, "", Durability::kCrash);
  }
  const ScopeExit unfence([&] {
    if (size_of(fence) == 0) remove_tree(fence);
  });

  const store::RecordId snapshot = snapshot_of(node, vm::load_vm(node.store, id));
  const std::string tag = cluster::ClusterRepository::tag_of(id);
  if (!binding->was_stored) cluster.garbage().list(tag, {});
  const Digest manifest =
      node.metrics.stage("store", [&] { return cluster.require_repository().push(node.store, snapshot, tag); });
  write_file_atomically(fence, kAnnounced);
  const vm::VmRecord vm = vm::load_vm(node.store, id);
  if (!is_snapshot_of(node, snapshot, vm))
    refuse(409, "sandbox {} changed while it was being stored", id.text());
  const std::string migration_record = MigrationRecord{{vm, read_profile(node.store, vm)}, manifest}.encode();
  while (!cluster.bindings.mark_stored(id, *binding, snapshot, migration_record)) {
    binding = own_binding(node, turn);
    if (binding) continue;
    // If it was killed during the push, the tag may have come after its removal.
    cluster.garbage().list(tag, {});
    cluster.garbage().try_remove(tag, node.log);
    not_here(id);
  }
  return true;
}

void claim_sandbox(Node& node, const Turn& turn) {
  const Path fence = fence_of(node, turn.id());
  if (!path_exists(fence)) return;
  if (node.cluster->draining) refuse(429, "the node is draining");
  // Even a binding that is not stored is written anew, so that a transaction still on its way to etcd fails.
  for (bool is_ours = size_of(fence) == 0; !is_ours;) {
    const auto binding = own_binding(node, turn);
    if (!binding) not_here(turn.id());
    is_ours = node.cluster->bindings.mark_running(turn.id(), *binding);
  }
  remove_tree(fence);
  sync_path(fence.parent_path());
}

void adopt_sandbox(Node& node, const Turn& turn) {
  Cluster& cluster = *node.cluster;
  const vm::VmId& id = turn.id();
  const Path folder = vm::VmFolder(node.store, id).path();
  ScopeExit look_again([&] { cluster.in_doubt = true; });
  for (;;) {
    const auto binding = cluster.bindings.find(id);
    if (!binding) refuse(404, "no sandbox '{}'", id.text());
    if (binding->node == cluster.name() && path_exists(folder)) break;
    if (!binding->stored) refuse(409, "sandbox {} runs on node {}", id.text(), binding->node.text());
    const auto migration_record = cluster.bindings.migration_record(binding->node, id);
    if (!migration_record) {
      const auto now = cluster.bindings.find(id);
      if (now && now->revision == binding->revision)
        fail(ErrorKind::kDamaged, "etcd lacks the description of sandbox {}", id.text());
      continue;
    }

    if (!cluster.bindings.prepare_move(id, *binding, cluster.name())) continue;
    // What is left from an earlier stay.
    vm::remove_vms(node.store, {id}, node.log);
    node.metrics.stage("adopt", [&] { unpack(node, MigrationRecord::decode(*migration_record)); });
    if (cluster.bindings.move(id, *binding, cluster.name(), *migration_record)) break;
    drop_copy(node, turn);
  }
  cluster.note_bound(id, true);
  look_again.dismiss();
}

bool unbind_sandbox(Node& node, const Turn& turn) {
  Cluster& cluster = *node.cluster;
  std::optional<cluster::Binding> last;
  while (const auto binding = cluster.bindings.find(turn.id())) {
    last = binding;
    const bool has_copy = path_exists(vm::VmFolder(node.store, turn.id()).path());
    if (cluster.bindings.remove(turn.id(), *binding, has_copy ? cluster::NodeName() : cluster.name())) break;
  }
  cluster.note_bound(turn.id(), false);
  if (last && last->was_stored && cluster.repository)
    cluster.garbage().try_remove(cluster::ClusterRepository::tag_of(turn.id()), node.log);
  return last.has_value();
}

void remove_overdue_of_gone_nodes(Node& node) {
  Cluster& cluster = *node.cluster;
  for (const cluster::NodeName& name : cluster.bindings.nodes_with_stored()) {
    if (cluster.etcd.get(cluster::about_key(name))) continue;
    for (const std::string& migration_record : cluster.bindings.migration_records(name)) {
      const vm::VmRecord vm = MigrationRecord::decode(migration_record).sandbox.vm;
      const auto binding = vm::is_overdue(vm) ? cluster.bindings.find(vm.id) : std::nullopt;
      // The removal fails if the binding changes after this second look at its deadline.
      if (binding && binding->node == name && cluster.bindings.migration_record(name, vm.id) == migration_record)
        cluster.bindings.remove(vm.id, *binding, {});
    }
  }
}

}  // namespace aenv::server
