#pragma once

#include <span>
#include <string>
#include <vector>

#include "vmm/driver/driver.h"

// The VMMs that aenv can drive. driver/driver.h says how to add one.
namespace aenv::vmm {

// Returns all drivers, in the order of preference.
std::span<const Driver* const> drivers();
std::vector<std::string> vmm_names();
// The last driver, which a guest gets if no other can run it.
const Driver& fallback_driver();

// Null if this aenv knows no VMM of that name.
const Driver* find_driver(std::string_view name);
// Returns the driver for a machine that is about to run. Throws as check_machine does if its VMM is unknown.
const Driver& driver_of(const store::Machine& machine);
// Gives the default traits if the machine's VMM is unknown, since a VM whose record is damaged or comes from
// a newer aenv must still be salvaged and removed.
Traits traits_of(const store::Machine& machine);

// Whether a line of a VM's console log is, or begins, a message of a VMM's own.
bool is_vmm_message(std::string_view line);
// Whether the line is such a message, and of no interest to anyone.
bool is_harmless_message(std::string_view line);

// Checks the machine and starts its VMM. Returns once the guest is running.
std::unique_ptr<Vmm> launch(const Launch& launch);

}  // namespace aenv::vmm
