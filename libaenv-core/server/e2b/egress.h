#pragma once

#include "net/policy.h"
#include "server/common/sandboxes.h"

namespace aenv::server {

// Reads the protocol's network object. What we cannot enforce is kUsage.
vm::Egress parse_egress(const JsonFields& network, std::optional<bool> internet);

// Translates the protocol's rules into our own. In ours the narrowest rule decides, and an allow list shuts
// out all else. In the protocol whatever is allowed beats whatever is denied, and an allow list by itself
// shuts out nothing.
net::Policy to_limit(const vm::Egress& egress);

}  // namespace aenv::server
