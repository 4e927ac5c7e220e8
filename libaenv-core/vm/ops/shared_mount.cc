#include "vm/ops/shared_mount.h"

#include "base/parallel.h"
#include "vm/ops/snapshot.h"

namespace aenv::vm {

bool gains_from_shared_mount(const std::vector<VmRecord>& records) {
  // The extra start and its capture take as long as three mounts, and each core can do one mount at a time.
  return records.size() > 3 * count_cpus() && !records.front().checkpoint.needs_boot() &&
         records.front().volumes.empty();
}

void start_with_shared_mount(NewVms& vms, const store::Workspace& workspace, std::vector<VmRecord> records,
                             LaunchPlan plan, Progress& progress) {
  const VmRecord& model = records.front();
  const VmRecord parent{.id = VmId::random(),
                        .created = model.created,
                        .source = model.source,
                        .network = model.network,
                        .isolation = model.isolation,
                        .checkpoint = model.checkpoint};
  store::Workspace captured(workspace.store());
  Checkpoint mounted;
  {
    NewVms first(workspace.store());
    first.start(workspace, {parent}, plan, progress);
    mounted = capture_vm(captured, parent.id, false);
  }
  step_done("removing the VM that mounted the copies");
  for (VmRecord& record : records) record.checkpoint = mounted;
  plan.new_drives = 0;
  plan.grow_root = false;
  plan.flat_memory = captured.folder() / "memory";
  plan.flat_memory_is_cached = false;
  vms.start(captured, records, plan, progress);
}

}  // namespace aenv::vm
