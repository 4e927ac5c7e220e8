#pragma once

#include <set>

#include "net/policy.h"

namespace aenv::net {

struct Destination {
  Endpoint endpoint;     // port 0 for a protocol that has none
  bool is_host = false;  // the address is one of the host's own
  // Only if we resolved this name to the address ourselves: a guest can claim any.
  std::string name;
};

// The ports that an allowed name opens unless its rule has one.
bool is_web_port(uint16_t port);
// Whether the rule "public" covers it.
bool is_public(const Destination& destination);

// The one place that says what policies mean. The packet filter is compiled from its answers, and the
// resolver and the proxy ask it.
class PolicyEvaluator {
 public:
  // A destination must pass them all, and only `policy` can open the host or a private range.
  explicit PolicyEvaluator(Policy policy, std::vector<Policy> limits = {});

  [[nodiscard]] bool permits(const Destination& destination) const;
  [[nodiscard]] bool may_resolve(std::string_view name) const;
  [[nodiscard]] bool allows_name(std::string_view name, uint16_t port) const;
  [[nodiscard]] bool denies_name(std::string_view name, uint16_t port) const;

  // Every port that a rule for addresses names. All others fare like port 0.
  [[nodiscard]] std::set<uint16_t> ports() const;
  // The TCP ports on which names matter.
  [[nodiscard]] std::set<uint16_t> ports_with_names() const;
  [[nodiscard]] bool denies_some_name() const;
  // Besides the host's addresses, the answer for an address changes only at the edges of these.
  [[nodiscard]] std::vector<Cidr> ranges() const;
  [[nodiscard]] Rules all_rules() const;

 private:
  std::vector<Policy> policies_;  // the operator's first
};

}  // namespace aenv::net
