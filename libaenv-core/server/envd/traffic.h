#pragma once

#include "server/common/http_types.h"
#include "server/common/node.h"

namespace aenv::server {

// Serves a request that is addressed to a port of a sandbox, whether envd's or another. Returns false,
// without replying, for any other request.
bool serve_traffic(Node& node, Exchange& exchange);

}  // namespace aenv::server
