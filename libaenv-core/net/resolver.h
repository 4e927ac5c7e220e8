#pragma once

#include "net/denials.h"
#include "net/link_address.h"
#include "net/lookups.h"

// The guest's name server. It looks names up as any program on the host would, so it works even if the host's
// resolver is on a loopback address.
namespace aenv::net {

// Returns the answer to a DNS message, or an empty string if none is to be sent. Only the query's name and
// type are passed to the host's resolver, and only if the policy allows the name. It may block for as long as
// that resolver does.
std::string answer_query(std::string_view message, bool over_udp, const PolicyEvaluator& evaluator,
                         DenialLog& log, Lookups& lookups, std::span<const LinkAddress> links = {});

// A name's IPv4 and IPv6 addresses, in the order to try them. Empty if the name has none, or cannot be
// resolved.
std::vector<Address> addresses_of(const std::string& name);

}  // namespace aenv::net
