#pragma once

#include "cli/command.h"
#include "service/vm_service.h"

// What aenv-vm, aenv-fork, aenv-snap and `aenv run` share about naming and starting VMs.
namespace aenv::cli {

Completion complete_vms();
Completion complete_vms_and_refs();
Operand vm_operand(Arity arity = Arity::kOne);
// Returns the ID of the VM that the operand VM names.
vm::VmId vm_of(const Args& args);

// Returns a function that resolves a REF, on the server if the command is remote and otherwise locally.
vm::FindEntry entry_finder(const Args& args);

// The options --label and --filter, and their parsers. `states` lists the valid values of a state= filter.
Option label_option();
store::Labels parse_labels(const Args& args);
Option filter_option();
store::Filter parse_filter(const Args& args, const std::vector<std::string>& states = {});
// Returns the VMs that match --filter. Clones that are waiting in a pool are always left out.
std::vector<service::VmInfo> filter_vms(const Args& args, std::vector<service::VmInfo> vms);

// lifetime_options returns --on-ttl and --idle. parse_lifetime reads those two, and also the time to live
// from the option or operand that `ttl_key` names.
std::vector<Option> lifetime_options();
vm::LifetimeChange parse_lifetime(const Args& args, std::string_view ttl_key);

// The subset of start_options that describes the machine and its network.
std::vector<Option> machine_options();
std::vector<Option> start_options();
vm::VmSpec parse_start_options(const Args& args);

// Starts VMs and prints their IDs. If the IDs cannot be printed, it removes the VMs again.
int start_and_print(const Args& args, const service::Source& source, const service::StartRequest& request);

}  // namespace aenv::cli
