#pragma once

#include "base/text.h"
#include "server/common/credentials.h"

// The headers that neither a gateway nor a node passes on.
namespace aenv::server {

// Whether the header is one that members send each other, such as those of cluster/node_clients.h. Such
// headers are neither passed to clients and guests nor accepted from them.
inline bool is_between_members(std::string_view name) { return to_lower(name).starts_with("aenv-"); }

// A guest's own service may use the same header names, so our secrets are recognized by their values, after
// any scheme such as "Bearer".
inline bool carries_secret(std::string_view value, std::string_view secret) {
  return same_secret(trim(split(value, ' ').back()), secret);
}

inline bool carries_key(const Credentials& credentials, std::string_view name, std::string_view value) {
  return (http::same_name(name, "X-API-Key") || http::same_name(name, "Authorization")) &&
         carries_secret(value, credentials.key());
}

}  // namespace aenv::server
