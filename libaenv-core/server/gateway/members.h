#pragma once

#include "server/gateway/gateway.h"

// Finding the members that a request needs, or refusing it.
namespace aenv::gateway {

// None is a 503.
std::shared_ptr<const cluster::Members> some_members(const Gateway& gateway);
// None is a 404.
std::shared_ptr<const cluster::Member> named_member(const cluster::Members& members, const std::string& word);
// No such volume is a 404, and a node that is not a member a 503.
std::shared_ptr<const cluster::Member> node_of_volume(Gateway& gateway, const std::string& name);

}  // namespace aenv::gateway
