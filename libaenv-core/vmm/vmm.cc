#include "vmm/vmm.h"

#include <algorithm>

#include "base/error.h"
#include "vmm/firecracker.h"
#include "vmm/machine_check.h"
#include "vmm/qemu.h"

namespace aenv::vmm {

std::unique_ptr<Vmm> launch(const Launch& launch) {
  check_machine(launch.machine);
  const auto slots = static_cast<size_t>(std::ranges::count(launch.machine.devices, "disk"));
  if (launch.disks.size() > slots)
    fail(ErrorCode::kUsage, "the machine has room for {} disks, not {}", slots, launch.disks.size());
  return launch.machine.vmm == "firecracker" ? launch_firecracker(launch) : launch_qemu(launch);
}

}  // namespace aenv::vmm
