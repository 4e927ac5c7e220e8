#include "storage/store/removal.h"

#include "base/error.h"
#include "storage/store/debris.h"
#include "storage/store/used_names.h"
#include "storage/store/verification.h"
#include "storage/store/workspace.h"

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
  const auto named = names.find(id);
  if (named == names.end()) return {.id = id};
  if (named->second.size() > 1 && !name.empty())
    return {.id = id, .names = {std::string(name)}, .record = false};
  return {.id = id, .names = named->second};
}

Removal plan_removal(const Store& store, std::string_view ref, const NamesByRecord& names, IdIndex& ids) {
  const auto id = try_resolve(store, ref, ids);
  if (!id) throw no_such_ref(ref);
  Removal removal = removal_of(*id, find_name(store, ref) == id ? ref : "", names);
  removal.is_snapshot = path_exists(store.snapshots() / record_file_name(*id));
  return removal;
}

void apply_removals(const Store& store, const std::vector<Removal>& removals) {
  remove_abandoned_workspaces(store);
  const FileLock lock = store.lock_collection(LockMode::kExclusive);
  // Remove in the reverse order of publishing: names, then records, then layers. A name that has moved to
  // another record since the plan was made is left alone.
  for (const Removal& removal : removals) {
    for (const std::string& name : removal.names) {
      if (find_name(store, name) != removal.id) continue;
      try_note_name_used(store, name);
      remove_tree(store.names() / name_to_file_name(name));
    }
  }
  sync_path(store.names());
  std::vector<std::string> illegible;
  const auto names = list_names(store, &illegible);
  for (const Removal& removal : removals) {
    const auto file = find_record_file(store, removal.id);
    // A damaged name may point to this record, so the record is kept.
    if (!removal.names.empty() && !illegible.empty()) continue;
    const bool lost_last_name = !removal.names.empty() && !names.contains(removal.id);
    if (names.contains(removal.id) || !(removal.record || lost_last_name)) continue;
    remove_tree(store.derived_from(removal.id));
    if (file) remove_tree(*file);
  }
  sweep_layers(store);
}

void serialize(Codec& codec, Removal& removal) {
  codec.required("id", removal.id);
  codec.required("is_snapshot", removal.is_snapshot);
  codec.required("names", removal.names);
  codec.required("record", removal.record);
}

}  // namespace aenv::store
