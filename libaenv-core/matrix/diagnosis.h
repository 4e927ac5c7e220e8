#pragma once

#include <stop_token>

#include "matrix/result.h"
#include "service/vm_service.h"

// Finds out what happened around a command that failed.
namespace aenv::matrix {

// Saves the console and the service's log of the cell's VM, and of each of its services' VMs, in `folder`.
// Adds those logs and any causes to `result`. What cannot be read becomes a note, and no error.
void diagnose(service::VmService& service, const service::VmInfo& vm, const Path& folder,
              const SecretMask& mask, const std::stop_token& stop, CellResult& result);

// Returns the processes that a console says the kernel killed for lack of memory, such as "java (PID 71)".
std::vector<std::string> oom_victims(std::string_view console);
// Returns what a console says the VM's network refused and why, the latest first and each only once.
std::vector<std::string> refusals_in(std::string_view console);

}  // namespace aenv::matrix
