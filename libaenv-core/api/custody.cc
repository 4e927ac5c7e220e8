#include "api/custody.h"

#include "api/passport.h"
#include "base/json.h"
#include "sandbox/lifecycle.h"
#include "sandbox/removal.h"
#include "sandbox/snapshot.h"

namespace aenv::api {
namespace {

// A fence is empty for as long as etcd cannot have heard of it.
constexpr std::string_view kAnnounced = "stored\n";

Path fence_of(const Node& node, const sandbox::VmId& id) { return sandbox::VmFolder(node.store, id).fence(); }

[[noreturn]] void not_here(const sandbox::VmId& id) {
  throw NotHere(404, fmt::format("sandbox {} has moved to another node, or been removed", id.text()));
}

bool is_snapshot_of(const Node& node, const store::RecordId& snapshot, const sandbox::VmRecord& vm) {
  const auto record = store::find_record(node.store, snapshot);
  const store::LayerList layers = sandbox::published_of(vm.checkpoint.all_layers());
  return record && layers.size() == vm.checkpoint.all_layers().size() &&
         std::ranges::is_permutation(record->all_layers(), layers, {}, &store::LayerRef::digest,
                                     &store::LayerRef::digest);
}

// An earlier attempt may have made one already.
store::RecordId snapshot_of(Node& node, const sandbox::VmRecord& vm) {
  return is_snapshot_of(node, vm.checkpoint.parent, vm)
             ? vm.checkpoint.parent
             : sandbox::create_snapshot(node.store, vm.id, {.purpose = "a pause"}, node.log).id;
}

// Makes a paused VM of it, fenced.
void unpack(Node& node, Passport passport) {
  store::Workspace workspace(node.store);
  const store::RecordId snapshot = node.fleet->need_depot().pull(workspace, passport.manifest);
  sandbox::VmRecord& vm = passport.sandbox.vm;
  vm.checkpoint.oci_config = store::resolve(node.store, snapshot.hex()).record.oci_config;
  sandbox::lease(workspace, vm.checkpoint);

  const sandbox::VmFolder draft(node.store, workspace.folder() / vm.id.text());
  make_directories(draft.path());
  const FileLock lock = FileLock::acquire(draft.lock_file(), LockMode::kExclusive);
  draft.write(vm, Durability::kPowerCut);
  write_profile(draft, passport.sandbox.profile, Durability::kPowerCut);
  write_file_atomically(draft.fence(), kAnnounced);
  sandbox::register_vm(node.store, draft, vm);
  sandbox::sync_registration(node.store, vm);
}

}  // namespace

bool is_fenced(const Node& node, const sandbox::VmId& id) { return path_exists(fence_of(node, id)); }

bool may_be_stored(const Node& node, const sandbox::VmId& id) {
  return !read_file_if_exists(fence_of(node, id)).value_or("").empty();
}

bool is_newer_than_stored(const Node& node, const sandbox::VmId& id) {
  const sandbox::VmFolder folder(node.store, id);
  std::error_code missing;
  const auto changed = [&](const Path& file) { return std::filesystem::last_write_time(file, missing); };
  return std::max(changed(folder.record_file()), changed(profile_file(folder))) > changed(folder.fence());
}

bool can_move(const Node& node, const sandbox::VmRecord& vm) {
  return node.fleet && node.fleet->depot && vm.volumes.empty();
}

std::optional<cluster::Binding> own_binding(Node& node, const Turn& turn) {
  Fleet& fleet = *node.fleet;
  const sandbox::VmId& id = turn.id();
  for (bool with_name = true;; with_name = false) {
    auto binding = fleet.bindings.find(id);
    if (binding && binding->node == fleet.name()) {
      fleet.note_bound(id, true);
      return binding;
    }
    if (fleet.bindings.holding(fleet.name(), id).value_or(cluster::Bindings::Holding()).gone) {
      drop_copy(node, turn);
      return std::nullopt;
    }
    // Only an etcd that has lost changes comes to this, and then nobody can tell which is the newer.
    if (binding)
      refuse(409, "VM {} is bound to node {}, but is here too; remove one of them", id.text(),
             binding->node.text());
    // A command on this host has made it, or etcd has lost its data. Another node's VM may have its name.
    const std::string name = sandbox::load_vm(node.store, id).name;
    // Only a sandbox that the API has made or paused can have left a pause in the repository.
    if (fleet.depot && path_exists(profile_file({node.store, id})))
      fleet.garbage().list(cluster::Depot::tag_of(id), cluster::GarbageEntry::for_push());
    fleet.bindings.add(id, {.node = fleet.name(), .name = with_name ? name : ""});
  }
}

void drop_copy(Node& node, const Turn& turn) {
  Fleet& fleet = *node.fleet;
  sandbox::remove_vms(node.store, {turn.id()}, node.log);
  // Once the word is taken back, a copy that a power cut restored would pass for a new VM.
  sync_path(node.store.vms());
  fleet.note_bound(turn.id(), false);
  if (const auto holding = fleet.bindings.holding(fleet.name(), turn.id()); holding && holding->gone)
    fleet.bindings.acknowledge(fleet.name(), turn.id(), *holding);
}

bool store_sandbox(Node& node, const Turn& turn) {
  Fleet& fleet = *node.fleet;
  const sandbox::VmId& id = turn.id();
  auto binding = own_binding(node, turn);
  if (!binding) not_here(id);

  const Path fence = fence_of(node, id);
  {
    Json unused;
    const auto held = sandbox::ask_or_hold(node.store, id, Json(), LockMode::kExclusive, unused);
    if (!held) return false;
    if (!path_exists(fence)) write_file_atomically(fence, "", Durability::kCrash);
  }
  const ScopeExit unfence([&] {
    if (size_of(fence) == 0) remove_tree(fence);
  });

  const store::RecordId snapshot = snapshot_of(node, sandbox::load_vm(node.store, id));
  const std::string tag = cluster::Depot::tag_of(id);
  if (!binding->was_stored) fleet.garbage().list(tag, {});
  const Digest manifest =
      node.metrics.stage("store", [&] { return fleet.need_depot().push(node.store, snapshot, tag); });
  write_file_atomically(fence, kAnnounced);
  const sandbox::VmRecord vm = sandbox::load_vm(node.store, id);
  if (!is_snapshot_of(node, snapshot, vm))
    refuse(409, "sandbox {} changed while it was being stored", id.text());
  const std::string passport = Passport{{vm, read_profile(node.store, vm)}, manifest}.encode();
  while (!fleet.bindings.mark_stored(id, *binding, snapshot, passport)) {
    binding = own_binding(node, turn);
    if (binding) continue;
    // If it was killed during the push, the tag may have come after its removal.
    fleet.garbage().list(tag, {});
    fleet.garbage().try_remove(tag, node.log);
    not_here(id);
  }
  return true;
}

void claim_sandbox(Node& node, const Turn& turn) {
  const Path fence = fence_of(node, turn.id());
  if (!path_exists(fence)) return;
  if (node.fleet->draining) refuse(429, "the node is draining");
  // Even a binding that is not stored is written anew, so that a transaction still on its way to etcd fails.
  for (bool is_ours = size_of(fence) == 0; !is_ours;) {
    const auto binding = own_binding(node, turn);
    if (!binding) not_here(turn.id());
    is_ours = node.fleet->bindings.mark_running(turn.id(), *binding);
  }
  remove_tree(fence);
  sync_path(fence.parent_path());
}

void adopt_sandbox(Node& node, const Turn& turn) {
  Fleet& fleet = *node.fleet;
  const sandbox::VmId& id = turn.id();
  const Path folder = sandbox::VmFolder(node.store, id).path();
  ScopeExit look_again([&] { fleet.in_doubt = true; });
  for (;;) {
    const auto binding = fleet.bindings.find(id);
    if (!binding) refuse(404, "no sandbox '{}'", id.text());
    if (binding->node == fleet.name() && path_exists(folder)) break;
    if (!binding->stored) refuse(409, "sandbox {} runs on node {}", id.text(), binding->node.text());
    const auto passport = fleet.bindings.passport(binding->node, id);
    if (!passport) {
      const auto now = fleet.bindings.find(id);
      if (now && now->revision == binding->revision)
        fail(ErrorKind::kDamaged, "etcd lacks the description of sandbox {}", id.text());
      continue;
    }

    if (!fleet.bindings.prepare_move(id, *binding, fleet.name())) continue;
    // What is left from an earlier stay.
    sandbox::remove_vms(node.store, {id}, node.log);
    node.metrics.stage("adopt", [&] { unpack(node, Passport::decode(*passport)); });
    if (fleet.bindings.move(id, *binding, fleet.name(), *passport)) break;
    drop_copy(node, turn);
  }
  fleet.note_bound(id, true);
  look_again.dismiss();
}

bool unbind_sandbox(Node& node, const Turn& turn) {
  Fleet& fleet = *node.fleet;
  std::optional<cluster::Binding> last;
  while (const auto binding = fleet.bindings.find(turn.id())) {
    last = binding;
    const bool has_copy = path_exists(sandbox::VmFolder(node.store, turn.id()).path());
    if (fleet.bindings.remove(turn.id(), *binding, has_copy ? cluster::NodeName() : fleet.name())) break;
  }
  fleet.note_bound(turn.id(), false);
  if (last && last->was_stored && fleet.depot)
    fleet.garbage().try_remove(cluster::Depot::tag_of(turn.id()), node.log);
  return last.has_value();
}

void remove_overdue_of_gone_nodes(Node& node) {
  Fleet& fleet = *node.fleet;
  for (const cluster::NodeName& name : fleet.bindings.nodes_with_stored()) {
    if (fleet.etcd.get(cluster::about_key(name))) continue;
    for (const std::string& passport : fleet.bindings.passports(name)) {
      const sandbox::VmRecord vm = Passport::decode(passport).sandbox.vm;
      const auto binding = sandbox::is_overdue(vm) ? fleet.bindings.find(vm.id) : std::nullopt;
      // The removal fails if the binding changes after this second look at its deadline.
      if (binding && binding->node == name && fleet.bindings.passport(name, vm.id) == passport)
        fleet.bindings.remove(vm.id, *binding, {});
    }
  }
}

}  // namespace aenv::api
