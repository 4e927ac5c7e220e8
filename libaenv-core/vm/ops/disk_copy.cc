#include "vm/ops/disk_copy.h"

#include "base/units.h"
#include "vm/ops/copy_disk.h"
#include "vm/ops/deleted_data.h"
#include "vm/ops/salvage.h"
#include "vm/ops/snapshot.h"
#include "vmm/host/drivers.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::minutes kLockTimeout{10};

size_t slot_at(const VmRecord& record, const std::string& mount_path) {
  if (mount_path == "/") return 0;
  const auto& disks = record.checkpoint.disks;
  const auto found = std::ranges::find(disks, mount_path, &DiskState::mount_path);
  if (found == disks.end())
    fail(ErrorCode::kNotFound, "VM {} has no disk at {}; `aenv-vm inspect` lists them", record.label(),
         mount_path);
  return static_cast<size_t>(found - disks.begin());
}

}  // namespace

DiskState take_disk(store::Workspace& workspace, const VmId& id, size_t slot) {
  const store::Store& store = workspace.store();
  try {
    if (!has_ended(load_vm(store, id))) return capture_vm(workspace, id, true).disks.at(slot);
  } catch (const Error&) {
    // The VM may have ended just now. While a removal holds the VM's lock, the VM still appears to run, so
    // also check whether its supervisor is dead.
    const VmRecord record = load_vm(store, id);
    if (!has_ended(record) && (!record.supervisor || record.supervisor->alive())) throw;
  }
  // The VM's lock keeps a removal from deleting the disk meanwhile. It is taken in shared mode, because other
  // processes would take an exclusive holder for a live supervisor. The second lock keeps two salvages from
  // opening the same upper at once.
  const VmFolder folder(store, id);
  const FileLock lock =
      FileLock::acquire(folder.lock_file(), LockMode::kShared, Deadline::after(kLockTimeout));
  const FileLock salvage_lock = FileLock::acquire(folder.path() / "salvage.lock", LockMode::kExclusive);
  return salvage_disk(workspace, load_vm(store, id), slot);
}

DiskState copy_disk(store::Workspace& workspace, const VmId& id, size_t slot, Progress& progress) {
  progress.begin("capturing", 0, Progress::Unit::kItems);
  const bool needs_trim = vmm::traits_of(load_vm(workspace.store(), id).checkpoint.machine).drops_discards;
  Checkpoint part{.disks = {take_disk(workspace, id, slot)}};
  if (needs_trim)
    trim_detached_disk(part.disks.front(), LayerPlace(workspace.store(), workspace.folder()), progress);
  merge_copy_layers(part, LayerPlace(workspace.store(), workspace.folder()), progress);
  publish_layers(workspace, part, progress);
  return part.disks.front();
}

store::RecordId recover_disk(store::Workspace& workspace, const VmId& id, const std::string& mount_path,
                             Progress& progress) {
  const VmRecord record = load_vm(workspace.store(), id);
  const size_t slot = slot_at(record, mount_path);
  const DiskState disk = copy_disk(workspace, id, slot, progress);
  store::Record image{.disk = published_of(disk.layers),
                      .disk_size_bytes = disk.size_bytes,
                      .origin = {.created = timestamp_now()}};
  image.network_limits = record.checkpoint.network_limits;
  image.secrets_on_disk = record.checkpoint.secrets;
  if (slot == 0) {
    image.defaults = record.checkpoint.defaults;
    image.oci_config = record.checkpoint.oci_config;
    for (const DiskState& other : record.checkpoint.disks) {
      if (other.role != store::DiskRole::kCopy) continue;
      progress.warn(fmt::format("the files in {0} are on a disk of their own, which --path {0} recovers",
                                other.mount_path));
    }
  }
  return workspace.publish_record(image);
}

}  // namespace aenv::vm
