#pragma once

#include "net/denials.h"
#include "net/lookups.h"

// The guest's name server. It asks as any program on the host would, so a resolver on loopback works.
namespace aenv::net {

// The answer to a DNS message, or nothing if it deserves none. Of a query, only a name that the policy allows
// and the type go any further. It may block for as long as the host's resolver does.
std::string answer_query(std::string_view message, bool over_udp, const PolicyEvaluator& evaluator,
                         DenialLog& log, Lookups& lookups);

// Of both families, in the order to try them. Empty if the name has none, or cannot be resolved.
std::vector<Address> addresses_of(const std::string& name);

}  // namespace aenv::net
