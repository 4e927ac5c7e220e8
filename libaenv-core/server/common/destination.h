#pragma once

#include <functional>

#include "server/common/credentials.h"
#include "server/common/http_types.h"

namespace aenv::server {

constexpr uint16_t kEnvdPort = 49983;
constexpr uint16_t kInterpreterPort = 49999;

// The port of a sandbox that a request is meant for.
struct Destination {
  std::string sandbox;
  uint16_t port = kEnvdPort;
  bool by_header = false;
};

// The destination that a request states in its Host, as "PORT-ID.DOMAIN", or in its other headers.
std::optional<Destination> stated_destination(const Exchange& exchange);

// With one URL for all sandboxes, the SDKs sign links to /files that name no sandbox.
inline bool may_be_signed_link(const Exchange& exchange) { return exchange.path() == "/files"; }
// Whether the request is such a link, and signed with that sandbox's token.
bool is_signed_for(const Credentials& credentials, const Exchange& exchange, std::string_view sandbox_id);
// Returns the sandbox whose token signed such a link, or throws kUnauthorized. Only trying each token can
// tell, and anyone can ask, so these searches run one at a time, and a search is kOverloaded if `max_waiting`
// others are waiting.
std::string find_signer(const Credentials& credentials, const Exchange& exchange, size_t max_waiting,
                        const std::function<std::vector<std::string>()>& list_sandboxes);

}  // namespace aenv::server
