#include "vm/ops/transports.h"

#include "vmm/firecracker.h"
#include "vmm/vmm.h"

namespace aenv::vm {

block::Transport second_disk_transport(const store::Machine& machine) {
  return machine.vmm == "firecracker" ? block::Transport::kFuse : block::Transport::kNbd;
}

block::Transport disk_transport(const store::Machine& machine) {
  using block::Transport;
  const Transport other = second_disk_transport(machine);
  const auto transport = block::choose_transport({Transport::kUblk, other});
  if (!transport) {
    fail(ErrorCode::kFailed, "Firecracker needs ublk or FUSE for its disks, and {}",
         block::why_unavailable(other).value_or(""));
  }
  return *transport;
}

std::optional<block::Transport> memory_transport(const store::Machine& machine, const LaunchPlan& plan) {
  if (plan.use_ublk && vmm::takes_memory_device(machine) && !block::why_unavailable(block::Transport::kUblk))
    return block::Transport::kUblk;
  return plan.use_fuse ? std::optional(block::Transport::kFuse) : std::nullopt;
}

}  // namespace aenv::vm
