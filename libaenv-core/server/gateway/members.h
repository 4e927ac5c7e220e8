#pragma once

#include "server/gateway/gateway.h"

// These find the members that a request needs, and throw the error for the client if there are none.
namespace aenv::gateway {

// Returns all members. A cluster without any is kUnavailable.
std::shared_ptr<const cluster::Members> some_members(const Gateway& gateway);
// A name that no member has is kNotFound.
std::shared_ptr<const cluster::Member> named_member(const cluster::Members& members, const std::string& word);
// A missing volume is kNotFound, and a volume whose node has gone is kUnavailable.
std::shared_ptr<const cluster::Member> node_of_volume(Gateway& gateway, const std::string& name);
// The same for a VM.
std::shared_ptr<const cluster::Member> node_of_vm(Gateway& gateway, const std::string& id);

}  // namespace aenv::gateway
