#include "store/removal.h"

#include "base/error.h"
#include "store/debris.h"
#include "store/verification.h"
#include "store/workspace.h"

namespace aenv::store {
namespace {

void sweep_layers(const Store& store) {
  const Inventory inventory = Inventory::take(store);
  sync_holders(store);
  for (const Inventory::Layer& layer : inventory.layers) {
    if (layer.holders == 0 && inventory.illegible.empty()) remove_tree(store.layer_path(layer.digest));
  }
  for (const Path& path : find_stale_notes(store)) remove_tree(path);
  for (const Path& path : find_orphaned_blocks(store, inventory)) remove_tree(path);
}

}  // namespace

Removal removal_of(const RecordId& id, std::string_view name, const NamesByRecord& names) {
  Removal removal{.id = id};
  if (const auto named = names.find(id); named != names.end()) removal.names = named->second;
  if (removal.names.size() > 1 && !name.empty()) {
    removal.names = {std::string(name)};
    removal.record = false;
  }
  return removal;
}

Removal plan_removal(const Store& store, std::string_view ref, const NamesByRecord& names) {
  const auto id = try_resolve(store, ref);
  if (!id) throw no_such_ref(ref);
  Removal removal = removal_of(*id, find_name(store, ref) == id ? ref : "", names);
  removal.is_snapshot = path_exists(store.snapshots() / record_file_name(*id));
  return removal;
}

void carry_out(const Store& store, const std::vector<Removal>& removals) {
  remove_abandoned_workspaces(store);
  const FileLock lock = store.lock_collection(LockMode::kExclusive);
  // The reverse of publishing: names, then records, then layers. A name may have moved since the plan was
  // made.
  for (const Removal& removal : removals) {
    for (const std::string& name : removal.names) {
      if (find_name(store, name) == removal.id) remove_name(store, name);
    }
  }
  sync_path(store.names());
  const auto names = list_names(store);
  for (const Removal& removal : removals) {
    const auto file = find_record_file(store, removal.id);
    const bool lost_last_name = !removal.names.empty() && !names.contains(removal.id);
    if (names.contains(removal.id) || !(removal.record || lost_last_name)) continue;
    remove_tree(store.derived_from(removal.id));
    if (file) remove_tree(*file);
  }
  sweep_layers(store);
}

}  // namespace aenv::store
