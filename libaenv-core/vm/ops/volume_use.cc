#include "vm/ops/volume_use.h"

#include "vm/ops/compaction.h"
#include "vm/ops/deleted_data.h"
#include "vm/ops/salvage.h"
#include "vmm/host/drivers.h"

namespace aenv::vm {

std::map<std::string, std::vector<VolumeUser>> find_volume_users(const store::Store& store) {
  std::map<std::string, std::vector<VolumeUser>> users;
  for (const VmRecord& vm : list_vms(store)) {
    for (const VolumeUse& use : vm.volumes) users[use.id].push_back({vm.id, vm.label(), use});
  }
  return users;
}

FileLock lock_volume(const store::Store& store, std::string_view name, LockMode mode) {
  if (!store::volume_exists(store, name)) throw store::no_such_volume(name);
  return FileLock::acquire(store::volume_folder(store, name) / "lock", mode);
}

VolumeClaim::VolumeClaim(store::Workspace& workspace, const std::vector<MountRequest>& requests,
                         Checkpoint& checkpoint) {
  if (requests.empty()) return;
  const store::Store& store = workspace.store();
  // Every process locks volumes in the order of their names, which prevents deadlock.
  std::map<std::string, LockMode> modes;
  for (const MountRequest& request : requests) {
    if (!modes.emplace(request.source, request.read_only ? LockMode::kShared : LockMode::kExclusive).second)
      fail(ErrorCode::kUsage, "the volume '{}' is given twice", request.source);
  }
  for (const auto& [name, mode] : modes) locks_.push_back(lock_volume(store, name, mode));

  // The users are listed before the volumes are read. A writer that is being removed saves its volume before
  // it disappears, so we see either the writer or the layers that it saved.
  auto users = find_volume_users(store);
  for (const MountRequest& request : requests) {
    const store::Volume volume = store::load_volume(store, request.source);
    for (const VolumeUser& user : users[volume.id]) {
      if (request.read_only && user.use.read_only) continue;
      fail(ErrorCode::kRetry, "VM {} is {} the volume '{}'; remove that VM, or use `aenv-volume clone`",
           user.label, user.use.read_only ? "reading" : "writing", volume.name);
    }
    workspace.lease_layers(volume.layers);
    uses_.push_back({volume.name, volume.id, checkpoint.disks.size(), request.read_only});
    checkpoint.disks.push_back(
        {request.mount_path, request.read_only, volume.size_bytes, chain_of(volume.layers)});
  }
}

void save_volumes(const store::Store& store, const VmRecord& record, Progress& progress) {
  for (const VolumeUse& use : record.volumes) {
    if (use.read_only) continue;
    with_context(fmt::format("saving the volume '{}'", use.name), [&] {
      const auto volume = store::find_volume(store, use.name);
      if (!volume || volume->id != use.id) return;
      store::Workspace workspace(store);
      Checkpoint part{.disks = {salvage_disk(workspace, record, use.slot)}};
      const LayerPlace place(store, workspace.folder());
      if (vmm::traits_of(record.checkpoint.machine).drops_discards)
        trim_detached_disk(part.disks.front(), place, progress);
      Chain& layers = part.disks.front().layers;
      if (const size_t count = std::max(layers_to_merge_for_depth(layers), layers_to_merge_in_volume(layers)))
        layers = merge_top(layers, count, place);
      publish_layers(workspace, part, progress);
      store::set_volume_layers(store, use.name, use.id, published_of(layers));
    });
  }
}

}  // namespace aenv::vm
