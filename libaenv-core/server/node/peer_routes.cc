#include "base/json.h"
#include "cluster/cluster.h"
#include "cluster/peers.h"
#include "server/common/route.h"

// The routes with which a node serves blocks of remote layers to other nodes.
namespace aenv::server {
namespace {

constexpr std::string_view kBlocksType = "application/octet-stream";

lazy::Lender& lender_of(const Node& node) {
  if (!node.cluster || !node.cluster->peers) fail(ErrorCode::kNotFound, "this node has no repository");
  return node.cluster->peers->lender();
}

lazy::PeerRead read_request(Exchange& exchange) {
  const std::string body = exchange.read_whole_body();
  try {
    return decoding("the request", [&] { return parse_json(body, "its body").get<lazy::PeerRead>(); });
  } catch (const Error& error) {
    fail(ErrorCode::kUsage, "{}", error.what());
  }
}

void cached(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  exchange.reply_text(200, kBlocksType, lender_of(node).cached(read_request(exchange)));
}

void fetched(Node& node, Exchange& exchange, const Parameters& /*parameters*/) {
  exchange.reply_text(200, kBlocksType, lender_of(node).fetched(read_request(exchange)));
}

}  // namespace

Routes peer_routes() {
  using enum Routing;
  return {{"POST", cluster::kCachedBlocksPath, cached, kAnyNode, Access::kMember},
          {"POST", cluster::kFetchedBlocksPath, fetched, kAnyNode, Access::kMember}};
}

}  // namespace aenv::server
