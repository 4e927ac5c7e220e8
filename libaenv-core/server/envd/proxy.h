#pragma once

#include "server/common/sandboxes.h"

namespace aenv::server {

constexpr std::string_view kTrafficTokenHeader = "E2b-Traffic-Access-Token";

// Forwards a request to a port of a running sandbox, and the response to the client. Both directions stream
// at once without buffering, and after a protocol upgrade the raw bytes are tunneled. The traffic goes
// through the agent, so the guest needs no network. Connections are never reused, so a request cannot reach
// the wrong sandbox.
void proxy(Node& node, const Sandbox& sandbox, uint16_t port, const std::string& target, Exchange& exchange);

}  // namespace aenv::server
