#pragma once

#include "net/policy.h"
#include "server/common/sandboxes.h"

namespace aenv::server {

// From the protocol's network object. What we cannot enforce is a 400.
vm::Egress parse_egress(const JsonFields& network, std::optional<bool> internet);

// The same meaning in our own rules. There the narrowest rule decides, and an allow list shuts out the rest;
// in the protocol whatever is allowed beats whatever is denied, and by itself shuts out nothing.
net::Policy to_limit(const vm::Egress& egress);

}  // namespace aenv::server
