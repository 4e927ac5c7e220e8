#include "vm/ops/new_records.h"

#include <set>

#include "base/timeline.h"
#include "base/units.h"
#include "vm/ops/disk_layout.h"
#include "vm/ops/network_control.h"
#include "vm/ops/removal.h"
#include "vm/ops/volume_use.h"

namespace aenv::vm {
namespace {

// Removes any VM that holds a name or a volume which this start needs, if the command that owned that VM has
// died or the VM's time has run out.
void free_names_and_volumes(const store::Store& store, const VmSpec& spec, uint32_t count,
                            Progress& progress) {
  for (uint32_t index = 0; index < count && !spec.name.empty(); ++index) {
    try {
      if (const auto owner = try_resolve_vm(store, name_in_batch(spec.name, index, count)))
        remove_if_unwanted(store, *owner, progress);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUsage) throw;  // the name is also the start of several IDs
    }
  }
  std::set<std::string> volumes;
  for (const MountRequest& volume : spec.volumes) volumes.insert(volume.source);
  remove_unwanted_users(store, volumes, progress);
}

}  // namespace

void make_records(store::Workspace& workspace, const store::Settings& settings, PlannedStart start,
                  Progress& progress, const LaunchFunction& launch) {
  const VmSpec& spec = start.spec;
  const Batch& batch = start.batch;
  Checkpoint& checkpoint = start.checkpoint;
  const size_t mounted_disks = checkpoint.disks.size();
  uint64_t& root_bytes = checkpoint.disks.front().size_bytes;
  start.plan.grow_root = spec.disk_size_bytes > root_bytes;
  if (start.plan.grow_root) root_bytes = *spec.disk_size_bytes;
  for (const DriveRequest& drive : spec.drives) {
    Checkpoint source = Checkpoint::of(drive.source);
    DiskState& disk = source.disks.front();
    checkpoint.secrets.merge(source.secrets);
    warn_of_copies_left(drive.source.record, progress);
    workspace.lease_layers(drive.source.record.disk);
    checkpoint.disks.push_back({drive.mount_path, drive.read_only, disk.size_bytes, std::move(disk.layers)});
  }
  const NetworkChoice network = choose_network(settings, spec.network, start.parent_network, checkpoint);
  free_names_and_volumes(workspace.store(), spec, batch.count, progress);
  const VolumeClaim volumes(workspace, spec.volumes, checkpoint);
  if (batch.add_disks) {
    for (DiskState& disk : batch.add_disks(workspace, checkpoint, count_free_copy_slots(checkpoint)))
      checkpoint.disks.push_back(std::move(disk));
  }
  start.plan.new_drives = checkpoint.disks.size() - mounted_disks;
  Lifetime lifetime;
  lifetime.apply(spec.lifetime);
  std::vector<VmRecord> records;
  for (uint32_t index = 0; index < batch.count; ++index) {
    records.push_back(
        {.id = VmId::random(),
         .name = name_in_batch(spec.name, index, batch.count),
         .created = timestamp_now(),
         .source = start.source,
         .kept = kept_fields_of(spec),
         .network = network,
         .isolation = {spec.strict_confinement ? vmm::Strictness::kStrict : vmm::Strictness::kOff},
         .labels = spec.labels,
         .lifetime = lifetime,
         .volumes = volumes.uses(),
         .pool = batch.pool,
         .checkpoint = checkpoint});
    if (batch.adjust) batch.adjust(index, records.back());
  }
  step_done("planning");
  launch(workspace, std::move(records), start.plan);
}

}  // namespace aenv::vm
