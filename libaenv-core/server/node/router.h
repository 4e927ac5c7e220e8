#pragma once

#include "server/common/node.h"
#include "server/common/http_names.h"
#include "http/pattern.h"

namespace aenv::server {

using http::Parameters;

enum class Access {
  kKey,
  kOpen,    // or it has credentials of its own
  kMember,  // of the cluster, on its own behalf
};

// One call of the control plane.
struct Route {
  std::string_view method;
  std::string_view pattern;
  void (*handler)(Node&, Exchange&, const Parameters&);
  Access access = Access::kKey;
};
using Routes = std::vector<Route>;

// Each is in the file of its name.
Routes build_routes();
Routes command_routes();
Routes member_routes();
Routes node_routes();
Routes peer_routes();
Routes sandbox_routes();
Routes start_routes();
Routes template_routes();
Routes usage_routes();
Routes volume_routes();
Routes volume_file_routes();

// Answers and logs a request, or with `malformed` what should have been one. It throws nothing.
void handle(Node& node, Exchange& exchange, const std::optional<HttpError>& malformed);

}  // namespace aenv::server
