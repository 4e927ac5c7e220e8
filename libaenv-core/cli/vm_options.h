#pragma once

#include "cli/command.h"
#include "service/vm_service.h"

// What aenv-vm, aenv-fork, aenv-snap and `aenv run` share about naming and starting VMs.
namespace aenv::cli {

Completion complete_vms();
Completion complete_vms_and_refs();
Operand vm_operand(Arity arity = Arity::kOne);
// The VM that the operand names.
vm::VmId vm_of(const Args& args);

// Finds REFs wherever the command works.
vm::FindEntry entry_finder(const Args& args);

// --label, and --filter with what it chooses by.
Option label_option();
store::Labels parse_labels(const Args& args);
Option filter_option();
store::Filter parse_filter(const Args& args, const std::vector<std::string>& states = {});
// Those that --filter admits, without the members of pools.
std::vector<service::VmInfo> filter_vms(const Args& args, std::vector<service::VmInfo> vms);

// --on-ttl and --idle. The parser takes `ttl_key` too.
std::vector<Option> lifetime_options();
vm::LifetimeChange parse_lifetime(const Args& args, std::string_view ttl_key);

// The part of start_options that makes up the machine and its network.
std::vector<Option> machine_options();
std::vector<Option> start_options();
vm::VmSpec parse_start_options(const Args& args);

// Starts VMs and prints their IDs. If that cannot be printed, none is left.
int start_and_print(const Args& args, const service::Source& source, const service::StartRequest& request);

}  // namespace aenv::cli
