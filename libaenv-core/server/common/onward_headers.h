#pragma once

#include "base/text.h"
#include "server/common/credentials.h"

// The headers that neither a gateway nor a node passes on.
namespace aenv::server {

// Those of cluster/node_clients.h and their like. Clients and guests are neither told them nor believed.
inline bool is_between_members(std::string_view name) { return to_lower(name).starts_with("aenv-"); }

// A guest's own service may use the same names, so a secret is known by its value, after any scheme.
inline bool carries_secret(std::string_view value, std::string_view secret) {
  return same_secret(trim(split(value, ' ').back()), secret);
}

inline bool carries_key(const Credentials& credentials, std::string_view name, std::string_view value) {
  return (same_name(name, "X-API-Key") || same_name(name, "Authorization")) &&
         carries_secret(value, credentials.key());
}

}  // namespace aenv::server
