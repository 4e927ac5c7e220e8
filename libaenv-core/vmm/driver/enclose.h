#pragma once

#include "vmm/driver/vmm.h"
#include "vmm/jail/enclosure.h"

// The steps of confining a VMM that are the same for every driver.
namespace aenv::vmm {

// An enclosure with the limits and the safeguards that the launch asks for, and with /dev/kvm if it needs it.
Enclosure make_enclosure(const Launch& launch);

// Gives the VMM a snapshot's memory as the file `name`, so that it cannot change what other VMs share. The
// block daemon refuses every write to the memory that it serves, but a plain file has only the enclosure to
// protect it.
void expose_memory(Enclosure& enclosure, const std::string& name, const Restore& restore);

}  // namespace aenv::vmm
