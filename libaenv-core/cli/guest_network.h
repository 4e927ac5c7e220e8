#pragma once

#include "cli/command.h"
#include "vm/model/network_choice.h"

// The options that choose a guest's network.
namespace aenv::cli {

// --allow and --deny.
std::vector<Option> rule_options();
net::Policy parse_rule_options(const Args& args);

// --allow, --deny, --net and --reset-policy.
std::vector<Option> guest_network_options();
vm::NetworkRequest parse_guest_network(const Args& args);

}  // namespace aenv::cli
