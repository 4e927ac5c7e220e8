#pragma once

#include "net/policy.h"
#include "server/common/sandboxes.h"

namespace aenv::server {

// Reads the protocol's network object. Options that aenv cannot enforce are kUsage.
vm::Egress parse_egress(const JsonFields& network, std::optional<bool> internet);

// Translates E2B's network rules into an aenv policy. In aenv the narrowest matching rule decides, and an
// allow list blocks everything else. In E2B any allow rule beats any deny rule, and an allow list alone
// blocks nothing.
net::Policy to_limit(const vm::Egress& egress);

}  // namespace aenv::server
