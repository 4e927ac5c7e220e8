#pragma once

#include "cluster/member.h"
#include "cluster/secret.h"

// How members talk to nodes: HTTP over TLS in which each end proves that it has the cluster's secret.
namespace aenv::cluster {

// In a request: on whose behalf a member asks. The value is "member" for the member itself, "key" for a
// client that has shown the API key, or "anyone".
constexpr const char* kCallerHeader = "Aenv-Caller";
// In a reply: the sandbox is not on this node, so the gateway should read its binding again.
constexpr const char* kNotHereHeader = "Aenv-Not-Here";
// In a reply: the node has no room, so the gateway may try a stored sandbox on another node.
constexpr const char* kFullHeader = "Aenv-Full";
// In a request for a listing: names nodes that have left the cluster. The receiving node lists their stored
// sandboxes along with its own.
constexpr const char* kAlsoForHeader = "Aenv-Also-For";
// The number of a gateway's attempt at a start, if the gateway has made up the Idempotency-Key.
constexpr const char* kAttemptHeader = "Aenv-Attempt";
// The domain under which a gateway serves the ports of sandboxes.
constexpr const char* kDomainHeader = "Aenv-Domain";

// Keeps one HTTP client for each node. Thread-safe.
class NodeClients {
 public:
  explicit NodeClients(const Secret& secret) : tls_(secret.tls()) {}

  // The client that keeps our connections to that member.
  std::shared_ptr<http::Client> client_for(const Member& member);
  // Sends a request on this member's own behalf, and returns the reply's body. An error reply is thrown, with
  // the code that fits its status.
  std::string call(const Member& member, const std::string& method, const std::string& target,
                   const std::string& body, Deadline deadline);
  // Closes the connections to every node that is not among these.
  void keep_only(const Members& members);

 private:
  const http::Tls tls_;
  // Guards the map, so that all threads share one client for each node.
  std::mutex mutex_;
  std::map<NodeName, std::shared_ptr<http::Client>> clients_;
};

}  // namespace aenv::cluster
