#include "vm/ops/transports.h"

#include "vmm/host/host.h"

namespace aenv::vm {

block::Transport fallback_disk_transport(const store::Machine& machine) {
  return vmm::traits_of(machine).needs_disk_files ? block::Transport::kFuse : block::Transport::kNbd;
}

block::Transport disk_transport(const store::Machine& machine) {
  using block::Transport;
  const Transport other = fallback_disk_transport(machine);
  const auto transport = block::choose_transport({Transport::kUblk, other});
  if (!transport) {
    fail(ErrorCode::kFailed, "{}",
         vmm::explain_need_for_disk_files(vmm::driver_of(machine),
                                          block::why_unavailable(other).value_or("")));
  }
  return *transport;
}

std::optional<block::Transport> memory_transport(const store::Machine& machine, const LaunchPlan& plan) {
  // The driver may be null, because `aenv doctor` calls this even if it has found no VMM.
  const vmm::Driver* driver = vmm::find_driver(machine.vmm);
  const bool takes_device = driver != nullptr && driver->takes_memory_device(machine);
  if (plan.use_ublk && takes_device && !block::why_unavailable(block::Transport::kUblk))
    return block::Transport::kUblk;
  return plan.use_fuse ? std::optional(block::Transport::kFuse) : std::nullopt;
}

}  // namespace aenv::vm
