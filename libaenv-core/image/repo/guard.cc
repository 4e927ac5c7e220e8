#include "image/repo/guard.h"

#include <algorithm>

#include "base/text.h"
#include "net/links.h"
#include "net/policy_evaluator.h"

namespace aenv::repo {
namespace {

// This stands for a public address that we do not know: 192.0.2.1, which is reserved for examples.
constexpr net::Address kSomePublicAddress = net::Address::v4(0xc0000201);

}  // namespace

ConnectionGuard::ConnectionGuard(net::Policy policy, std::vector<net::Policy> limits)
    : policy_(std::move(policy)), limits_(std::move(limits)) {}

ConnectionGuard ConnectionGuard::with_registries(std::vector<std::string> registries) const {
  ConnectionGuard guard = *this;
  guard.registries_ = std::move(registries);
  return guard;
}

bool ConnectionGuard::is_registry(const std::string& host, uint16_t port) const {
  const std::string written = to_lower(host.find(':') == std::string::npos ? host : "[" + host + "]");
  return std::ranges::any_of(registries_, [&](const std::string& registry) {
    return registry == fmt::format("{}:{}", written, port) || (registry == written && net::is_web_port(port));
  });
}

bool ConnectionGuard::may_look_up(const std::string& host) const {
  if (net::Address::parse(host) || !registries_.empty()) return true;
  // A name that is not plain ASCII could be another spelling of one that is denied.
  const auto name = net::canonical_name(host);
  return name && (*name == "localhost" || net::PolicyEvaluator(policy_, limits_).may_resolve(*name));
}

bool ConnectionGuard::permits(const std::string& host, const net::Endpoint& endpoint) const {
  const net::Destination destination{endpoint, net::Links().is_own(endpoint.address),
                                     net::canonical_name(host).value_or("")};
  return is_registry(host, endpoint.port) || (!registries_.empty() && net::is_public(destination)) ||
         net::PolicyEvaluator(policy_, limits_).permits(destination);
}

bool ConnectionGuard::permits_directly(const std::string& host, const net::Endpoint& endpoint) const {
  if (!permits(host, endpoint)) return false;
  if (endpoint.address.is_v4() || !registries_.empty()) return true;
  const auto name = net::canonical_name(host);
  return (name && net::PolicyEvaluator(policy_).allows_name(*name, endpoint.port)) ||
         std::ranges::any_of(policy_.allow, [&](const net::Rule& rule) {
           return rule.kind == net::Rule::Kind::kRange && rule.range.contains(endpoint.address);
         });
}

bool ConnectionGuard::allows_by_name(const std::string& host, uint16_t port) const {
  const auto name = net::canonical_name(host);
  // Only the operator's own registries and policy can vouch for a name.
  if (name && !registries_.empty()) return true;
  return name && net::PolicyEvaluator(policy_).allows_name(*name, port) &&
         permits(host, {kSomePublicAddress, port});
}

void serialize(Codec& codec, ConnectionGuard& guard) {
  codec.required("policy", guard.policy_);
  codec.required("limits", guard.limits_);
  codec.required("registries", guard.registries_);
}

std::string ConnectionGuard::encode() const { return to_json_text(*this); }

ConnectionGuard ConnectionGuard::decode(std::string_view text) {
  constexpr std::string_view kWhat = "the network policy of a repository";
  ConnectionGuard guard(net::Policy{});
  Document::parse(text, kWhat).read(ValueRef(guard), kWhat);
  return guard;
}

}  // namespace aenv::repo
