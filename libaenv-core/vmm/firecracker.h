#pragma once

#include "vmm/version.h"
#include "vmm/vmm.h"

namespace aenv::vmm {

constexpr Release kOldestFirecracker{1, 13};
constexpr Release kNewestFirecracker{1, 16};
constexpr uint32_t kMaxFirecrackerCpus = 32;

// Fills in the board and the devices that a new guest gets. It does without the network card if no TAP device
// can be made for it.
void describe_firecracker_hardware(store::Machine& machine, bool with_network_card);

// Whether a restore takes its memory from a block device, as well as from a file.
bool takes_memory_device(const store::Machine& machine);

std::unique_ptr<Vmm> launch_firecracker(const Launch& launch);

}  // namespace aenv::vmm
