#pragma once

// server/ is the HTTP API, as thin routes over service/. native/ serves our own commands, e2b/ and envd/
// serve the E2B SDKs, node/ is one server with its table of routes, and gateway/ spreads the same routes over
// a cluster.

#include <string_view>
#include <vector>

#include "server/common/node.h"

namespace aenv::server {

// Who may call a route.
enum class Access {
  kKey,     // whoever has the API key
  kOpen,    // anyone, unless the route checks credentials of its own
  kMember,  // only a cluster member making its own request, not one that forwards a client's
};

// Which node or nodes a gateway sends the request to. gateway/router.cc has a function for each.
enum class Routing {
  kAnyNode,
  kNamedNode,  // the node that the first parameter names
  kGatewayItself,

  // These go to the node that owns a VM. The first parameter is the VM's ID.
  kOwner,
  kOwnerOrCluster,  // for a removal, which must work even if the owner has gone

  // These create something, so they go to the node that placement ranks best.
  kBestForSandbox,  // the request has an E2B body
  kBestForVm,       // the request has a native body
  kBestForVolume,

  kVolumeHolder,  // the first parameter is a volume's name
  kBuilder,       // the same node for every build of a template

  // Every node is asked, and the answers are put together.
  kJoinLists,
  kJoinVolumeLists,
  kJoinVmLists,
  kMergeSandboxPages,
  kMergeUsage,
};

// One call of the control plane. To add a call, write its handler and add a Route to the list in the same
// file. Nodes and gateways both dispatch requests by these lists.
struct Route {
  using Handler = void (*)(Node&, Exchange&, const Parameters&);

  Route(std::string_view http_method, std::string_view path_pattern, Handler on_node, Routing on_gateway,
        Access who = Access::kKey)
      : method(http_method), pattern(path_pattern), handler(on_node), routing(on_gateway), access(who) {}

  std::string_view method;
  std::string_view pattern;  // each "*" is one of the handler's parameters
  Handler handler;
  Routing routing;
  Access access;
};
using Routes = std::vector<Route>;

// Each function below is defined in the file of the same name, and node/router.cc joins their lists. The
// first three are in server/node/.
Routes member_routes();
Routes node_routes();
Routes peer_routes();
// In server/e2b/.
Routes build_routes();
Routes sandbox_routes();
Routes start_routes();
Routes template_routes();
Routes usage_routes();
Routes volume_routes();
Routes volume_file_routes();

namespace native {
Routes build_routes();
Routes record_routes();
Routes start_routes();
Routes vm_routes();
}  // namespace native

}  // namespace aenv::server
