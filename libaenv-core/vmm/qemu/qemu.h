#pragma once

#include "vmm/driver/driver.h"

// The driver for QEMU. driver.cc finds and probes the program, machine.cc builds its options, and qemu.cc
// runs it. A snapshot's memory does not go through QEMU: memory_copier.h reads it from QEMU's process.
namespace aenv::vmm {

extern const Driver kQemuDriver;

// The device through which the host reaches the agent: a virtio serial port.
constexpr const char* kSerialAgent = "serial-agent";
// Where QEMU keeps its firmware, below its installation's prefix.
constexpr const char* kQemuDataFolder = "share/qemu";

// The property of virtio-mmio with which QEMU 11 offers queues as large as all earlier versions did.
constexpr const char* kQueueSizeProperty = "x-override-queue-size";

// Fills in the machine type, the CPU model and the devices that a new guest gets.
void describe_qemu_hardware(store::Machine& machine, const Program& qemu);

// The options that build a machine, whatever holds its memory. They expect a memory object "ram" and the
// character devices "console" and "agent". Disks are found under the names that `disk_file_name` gives.
// With `has_netdev`, the network card is plugged into the backend "tap".
std::vector<std::string> qemu_machine_options(const Program& qemu, const store::Machine& machine,
                                              const std::vector<Disk>& disks, bool has_netdev = false);
std::string disk_file_name(size_t slot);

std::unique_ptr<Vmm> launch_qemu(const Launch& launch);

}  // namespace aenv::vmm
