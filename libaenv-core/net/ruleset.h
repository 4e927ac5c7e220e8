#pragma once

#include "net/policy_evaluator.h"

namespace aenv::net {

// The IPv4 addresses from `first` to `last`, both included.
struct Span {
  uint32_t first, last;

  bool operator==(const Span&) const = default;
};
// The IPv4 addresses that may be reached on a port whatever their name, in order. `host` lists the host's own
// ranges.
std::vector<Span> open_addresses(const PolicyEvaluator& evaluator, const std::vector<Cidr>& host,
                                 uint16_t port);

// The nftables script that replaces the packet filter of a VM's namespace in one transaction. The
// policy has no say about the addresses of the VM's `links`.
std::string namespace_ruleset(const PolicyEvaluator& evaluator, const std::vector<Cidr>& host,
                              const std::vector<Address>& links = {});

// A script to run once, in addition to namespace_ruleset. It bounds the guest's open connections, each of
// which takes an entry in the host's connection tracking or a socket of the uplink's.
std::string connection_limit_ruleset(uint32_t max_connections);

}  // namespace aenv::net
