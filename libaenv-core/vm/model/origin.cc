#include "vm/model/origin.h"

#include <sys/stat.h>

#include "base/damage.h"
#include "storage/store/mentions.h"

namespace aenv::vm {

static void serialize(Codec& codec, Origin& origin) {
  codec.allow_any_bytes();
  codec.required("spec", origin.spec);
  codec.optional("parent", origin.parent);
  codec.optional("copies", origin.copies);
  codec.optional("as_service", origin.as_service);
  codec.optional("service_env", origin.service_env);
  codec.optional("saved_service", origin.is_saved_service);
  codec.optional("unsynced_in_boot", origin.unsynced_in_boot);
}

namespace {

Path origin_file(const VmFolder& folder) { return folder.path() / store::kVmOriginFile; }

LayerPlace origin_layers(const VmFolder& folder) { return {folder.store(), folder.path() / "origin"}; }

// A checkpoint that has all the origin's layers, and is of no other use.
Checkpoint layers_of(const Origin& origin) {
  Checkpoint all = origin.parent.value_or(Checkpoint());
  all.disks.insert(all.disks.end(), origin.copies.begin(), origin.copies.end());
  return all;
}

std::optional<Origin> find_origin(const VmFolder& folder) try {
  const auto text = read_file_if_exists(origin_file(folder));
  if (!text) return std::nullopt;
  auto origin = from_json_text<Origin>(*text, origin_file(folder).native());
  if (!origin.unsynced_in_boot.empty() && origin.unsynced_in_boot != ProcessId::self().boot_id)
    return std::nullopt;
  return origin;
} catch (const Error& error) {
  if (!is_damage(error)) throw;
  return std::nullopt;
}

}  // namespace

void write_origin(const VmFolder& folder, Origin origin, const LayerPlace& layers) {
  const Checkpoint all = layers_of(origin);
  if (published_of(all.all_layers()).size() < all.all_layers().size()) {
    const LayerPlace own = origin_layers(folder);
    // The parents are not made, since that would bring back a VM that has been removed.
    if (::mkdir(own.folder().parent_path().c_str(), 0755) != 0)
      fail_errno("making {}", own.folder().native());
    own.link_from(layers, all);
    origin.unsynced_in_boot = ProcessId::self().boot_id;
  }
  write_file_atomically(origin_file(folder), to_json_text(origin), Durability::kCrash);
}

void sync_origin(const VmFolder& folder) {
  auto origin = find_origin(folder);
  if (!origin) return;
  if (origin->unsynced_in_boot.empty()) return sync_path(origin_file(folder));
  Checkpoint all = layers_of(*origin);
  origin_layers(folder).sync(all);
  sync_path(origin_layers(folder).folder().parent_path());
  origin->unsynced_in_boot.clear();
  write_file_atomically(origin_file(folder), to_json_text(*origin), Durability::kPowerCut);
}

std::optional<Origin> read_origin(const VmFolder& folder, store::Workspace& workspace) {
  auto origin = find_origin(folder);
  if (!origin) return origin;
  const Checkpoint all = layers_of(*origin);
  lease(workspace, all);
  LayerPlace(folder.store(), workspace.folder()).link_from(origin_layers(folder), all);
  return origin;
}

}  // namespace aenv::vm
