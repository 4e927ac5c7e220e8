#pragma once

#include <optional>

#include "server/common/route.h"

namespace aenv::server {

struct RouteMatch {
  const Route* route = nullptr;
  Parameters parameters;
  std::vector<std::string> other_methods;  // if there is no route: those that the path does take
};

// Looks the request up in the one table of routes, and notes the route for the log.
RouteMatch find_route(Exchange& exchange);

// Answers and logs a request, or with `malformed` what should have been one. It throws nothing.
void handle(Node& node, Exchange& exchange, const std::optional<Error>& malformed);

}  // namespace aenv::server
