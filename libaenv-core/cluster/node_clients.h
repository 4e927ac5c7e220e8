#pragma once

#include "cluster/member.h"
#include "cluster/secret.h"

// How members talk to nodes: HTTP over TLS in which each end proves that it has the cluster's secret.
namespace aenv::cluster {

// On whose behalf a member asks: "member", "key" for a client that has shown the API key, or "anyone".
constexpr const char* kCallerHeader = "Aenv-Caller";
// In a reply: the sandbox is not on this node, so the binding is worth another look.
constexpr const char* kNotHereHeader = "Aenv-Not-Here";
// In a reply: the node has no room, so a stored sandbox might do better on another.
constexpr const char* kFullHeader = "Aenv-Full";
// In a listing: nodes that have gone, whose stored sandboxes this one is to list too.
constexpr const char* kAlsoForHeader = "Aenv-Also-For";
// Which of its attempts at a start this is, where a gateway has made up the Idempotency-Key.
constexpr const char* kAttemptHeader = "Aenv-Attempt";
// The domain that a gateway gives its sandboxes' ports.
constexpr const char* kDomainHeader = "Aenv-Domain";

// Thread-safe.
class NodeClients {
 public:
  explicit NodeClients(const Secret& secret) : tls_(secret.tls()) {}

  // The one that keeps our connections to it.
  std::shared_ptr<http::Client> client_for(const Member& member);
  // A request of our own, which returns the reply's body. An error reply is thrown, with the code of its
  // status.
  std::string call(const Member& member, const std::string& method, const std::string& target,
                   const std::string& body, Deadline deadline);
  // Closes the connections to all others.
  void keep_only(const Members& members);

 private:
  const http::Tls tls_;
  std::mutex mutex_;
  std::map<NodeName, std::shared_ptr<http::Client>> clients_;
};

}  // namespace aenv::cluster
