#pragma once

#include "vmm/driver/driver.h"
#include "vmm/driver/version.h"

// The driver for Firecracker. driver.cc finds the program and describes its machine, and firecracker.cc runs
// it. aenv-firecracker(7) lists the faults of its releases that the driver works around.
namespace aenv::vmm {

extern const Driver kFirecrackerDriver;

// From this release on the balloon reports free pages, and memory must come from a regular file.
constexpr Release kReportsFreePages{1, 14};

// Fills in the machine type, the CPU model and the devices that a new guest gets.
void describe_firecracker_hardware(store::Machine& machine, bool with_network_card);

std::unique_ptr<Vmm> launch_firecracker(const Launch& launch);

}  // namespace aenv::vmm
