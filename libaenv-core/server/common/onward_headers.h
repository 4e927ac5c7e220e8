#pragma once

#include "base/text.h"
#include "server/common/credentials.h"

// The headers that neither a gateway nor a node passes on.
namespace aenv::server {

// Whether the header is internal to a cluster's members, like those in cluster/node_clients.h. Internal
// headers are neither passed to clients and guests nor accepted from them.
inline bool is_between_members(std::string_view name) { return to_lower(name).starts_with("aenv-"); }

// Whether a header's value is the secret, ignoring a scheme such as "Bearer". A service in the guest may use
// the same header names as we do, so our secrets are recognized by value and not by name alone.
inline bool carries_secret(std::string_view value, std::string_view secret) {
  return same_secret(trim(split(value, ' ').back()), secret);
}

inline bool carries_key(const Credentials& credentials, std::string_view name, std::string_view value) {
  return (http::same_name(name, "X-API-Key") || http::same_name(name, "Authorization")) &&
         carries_secret(value, credentials.key());
}

}  // namespace aenv::server
