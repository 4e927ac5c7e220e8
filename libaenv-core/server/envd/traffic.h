#pragma once

#include "server/common/http_types.h"
#include "server/common/node.h"

namespace aenv::server {

// Serves a request that is meant for a port of a sandbox: envd's, or any other. False if it is not one.
bool serve_traffic(Node& node, Exchange& exchange);

}  // namespace aenv::server
