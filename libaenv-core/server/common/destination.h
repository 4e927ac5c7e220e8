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

// When the SDKs use one URL for all sandboxes, their signed links to /files do not say which sandbox they are
// for. This says whether the request could be such a link.
inline bool may_be_signed_link(const Exchange& exchange) { return exchange.path() == "/files"; }
// Whether the request is a link to /files that was signed with this sandbox's token.
bool is_signed_for(const Credentials& credentials, const Exchange& exchange, std::string_view sandbox_id);
// Returns the sandbox whose token signed a link to /files, or throws kUnauthorized. The search must try every
// sandbox's token, and a caller needs no key to trigger it. To bound that work, searches run one at a time,
// and a search is kOverloaded if `max_waiting` others are already running or waiting.
std::string find_signer(const Credentials& credentials, const Exchange& exchange, size_t max_waiting,
                        const std::function<std::vector<std::string>()>& list_sandboxes);

}  // namespace aenv::server
