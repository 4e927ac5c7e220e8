#pragma once

#include "vmm/vmm.h"

namespace aenv::vmm {

// The boards that a snapshot may have. The first has virtio 1.0 devices. QEMU saves 1024 queues for each of
// those, used or not, which takes longer than all the rest of a pause. So the others have the legacy
// transport.
constexpr const char* kMicrovm = "microvm";
constexpr const char* kLegacyMicrovm = "microvm-legacy";
// This one also has no interval timer, which Linux leaves waking QEMU 36 times a second. It is for emulated
// guests, which are told the rate of their clock and so have no other use for it.
constexpr const char* kQuietMicrovm = "microvm-quiet";

// The property of virtio-mmio with which QEMU 11 offers queues as large as all earlier versions did.
constexpr const char* kQueueSizeProperty = "x-override-queue-size";

// Fills in the board, the CPU model and the devices that a new guest gets.
void describe_qemu_hardware(store::Machine& machine, const Program& qemu);

// The options that build a machine, whatever holds its memory. They expect a memory object "ram" and the
// character devices "console" and "agent". Disks are found under the names that `disk_file_name` gives.
// With `has_netdev`, the network card is plugged into the backend "tap".
std::vector<std::string> qemu_machine_options(const Program& qemu, const store::Machine& machine,
                                              const std::vector<Disk>& disks, bool has_netdev = false);
std::string disk_file_name(size_t slot);

std::unique_ptr<Vmm> launch_qemu(const Launch& launch);

}  // namespace aenv::vmm
