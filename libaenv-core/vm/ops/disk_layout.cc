#include "vm/ops/disk_layout.h"

#include <set>

#include "base/text.h"
#include "base/units.h"
#include "storage/store/volume.h"

namespace aenv::vm {
namespace {

// Counts the disks other than the root.
size_t count_disks(const Checkpoint& checkpoint, store::DiskRole role) {
  return static_cast<size_t>(
      std::ranges::count(std::span(checkpoint.disks).subspan(1), role, &DiskState::role));
}

}  // namespace

void check_disks(const store::Store& store, const VmSpec& spec, uint32_t vm_count,
                 const Checkpoint& checkpoint) {
  const uint64_t size_bytes = checkpoint.disks.front().size_bytes;
  if (spec.disk_size_bytes.value_or(size_bytes) < size_bytes) {
    fail(ErrorCode::kUsage, "the disk is {}, and cannot shrink to {}; pull the image with a smaller --size",
         format_size(size_bytes), format_size(*spec.disk_size_bytes));
  }
  if (count_disks(checkpoint, store::DiskRole::kDrive) + spec.drives.size() + spec.volumes.size() >
      vmm::kDriveSlots) {
    fail(ErrorCode::kUsage, "a VM takes at most {} drives and volumes", vmm::kDriveSlots);
  }
  std::set<std::string> taken;
  for (const DiskState& disk : checkpoint.disks) taken.insert(disk.mount_path);
  const auto take = [&](const std::string& path) {
    if (!taken.insert(path).second) fail(ErrorCode::kUsage, "{} already has a disk", path);
    for (const DiskState& disk : checkpoint.disks) {
      if (disk.mount_path.starts_with(path + "/"))
        fail(ErrorCode::kUsage, "a disk at {} would hide the one at {}", path, disk.mount_path);
    }
  };
  for (const DriveRequest& drive : spec.drives) take(drive.mount_path);
  for (const MountRequest& volume : spec.volumes) {
    take(volume.mount_path);
    if (!store::volume_exists(store, volume.source)) throw store::no_such_volume(volume.source);
    check_one_writer(volume, vm_count);
  }
}

size_t count_free_copy_slots(const Checkpoint& checkpoint) {
  const auto slots = static_cast<size_t>(std::ranges::count(checkpoint.machine.devices, "disk"));
  const size_t taken = vmm::kDiskSlots - vmm::kCopySlots + count_disks(checkpoint, store::DiskRole::kCopy);
  return slots > taken ? slots - taken : 0;
}

void warn_of_copies_left(const store::Record& record, Progress& progress) {
  if (!record.guest) return;
  for (const store::Drive& drive : record.guest->drives) {
    if (drive.role != store::DiskRole::kCopy) continue;
    progress.warn(
        fmt::format("the snapshot's files in {} are on a disk of their own, and are left out; an image "
                    "that is built FROM the snapshot has them",
                    printable(drive.mount_path)));
  }
}

void attach_modules(store::Workspace& workspace, const kernel::Kernel& kernel, Checkpoint& checkpoint) {
  if (!kernel.module_disk) return;
  const kernel::ModuleDisk& disk = *kernel.module_disk;
  kernel::publish_module_disk(workspace, disk);
  checkpoint.disks.push_back(
      {.mount_path = "/dev/aenv/modules",
       .read_only = true,
       .size_bytes = disk.disk_size_bytes,
       .layers = chain_of({{disk.digest, disk.size_bytes, "the modules of Linux " + kernel.version}}),
       .role = store::DiskRole::kModules});
}

}  // namespace aenv::vm
