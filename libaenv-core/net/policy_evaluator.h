#pragma once

#include <set>

#include "net/policy.h"

namespace aenv::net {

struct Destination {
  Endpoint endpoint;     // port 0 for a protocol that has none
  bool is_host = false;  // the address is one of the host's own
  // Set only if we resolved this name to the address ourselves, since a guest can claim any name.
  std::string name;
};

// Whether the port is 80 or 443, the ports that an allowed name opens when its rule names no port.
bool is_web_port(uint16_t port);
// Whether the rule "public" covers the destination.
bool is_public(const Destination& destination);

// The one place that says what policies mean. The packet filter is compiled from its answers, and the
// resolver and the proxy ask it.
class PolicyEvaluator {
 public:
  // A destination must pass `policy` and each of the `limits`. Only `policy` can open the host or a private
  // range.
  explicit PolicyEvaluator(Policy policy, std::vector<Policy> limits = {});

  [[nodiscard]] bool permits(const Destination& destination) const;
  [[nodiscard]] bool may_resolve(std::string_view name) const;
  [[nodiscard]] bool allows_name(std::string_view name, uint16_t port) const;
  [[nodiscard]] bool denies_name(std::string_view name, uint16_t port) const;

  // Every port that a rule for addresses names. All other ports are treated like port 0.
  [[nodiscard]] std::set<uint16_t> ports() const;
  // The TCP ports on which names matter.
  [[nodiscard]] std::set<uint16_t> ports_with_names() const;
  [[nodiscard]] bool denies_some_name() const;
  // The ranges at whose edges the answer of `permits` can change. Apart from the host's own addresses, the
  // answer is the same for all addresses between two edges.
  [[nodiscard]] std::vector<Cidr> ranges() const;
  [[nodiscard]] Rules all_rules() const;

 private:
  std::vector<Policy> policies_;  // the operator's policy, then the limits
};

}  // namespace aenv::net
