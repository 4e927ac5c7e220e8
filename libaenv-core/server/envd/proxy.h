#pragma once

#include "server/common/sandboxes.h"

namespace aenv::server {

constexpr std::string_view kTrafficTokenHeader = "E2b-Traffic-Access-Token";

// Carries a request to a port of a running sandbox and the response back, both at once and unbuffered, or
// after an upgrade whatever follows. It goes through the agent, so the guest needs no network. Each request
// has a connection of its own, so none can reach another sandbox.
void proxy(Node& node, const Sandbox& sandbox, uint16_t port, const std::string& target, Exchange& exchange);

}  // namespace aenv::server
