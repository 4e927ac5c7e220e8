#pragma once

#include <optional>

#include "server/common/route.h"

namespace aenv::server {

struct RouteMatch {
  const Route* route = nullptr;
  Parameters parameters;
  std::vector<std::string> other_methods;  // if no route matches: the HTTP methods that this path does accept
};

// Looks the request up in the one table of routes, and notes the route for the log.
RouteMatch find_route(Exchange& exchange);

// Answers and logs a request. If the request could not be parsed, `malformed` is the error to reply with.
// This function never throws.
void handle(Node& node, Exchange& exchange, const std::optional<Error>& malformed);

}  // namespace aenv::server
