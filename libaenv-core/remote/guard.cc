#include "remote/guard.h"

#include "base/json.h"
#include "net/judge.h"
#include "net/links.h"

namespace aenv::remote {
namespace {

// It stands for a public address that we do not know: 192.0.2.1, which is reserved for examples.
constexpr net::Address kSomePublicAddress = net::Address::v4(0xc0000201);

}  // namespace

ConnectionGuard::ConnectionGuard(net::Policy policy, std::vector<net::Policy> limits)
    : policy_(std::move(policy)), limits_(std::move(limits)) {}

bool ConnectionGuard::may_look_up(const std::string& host) const {
  if (net::Address::parse(host)) return true;
  // A name that is not plain ASCII could be another spelling of one that is denied.
  const auto name = net::canonical_name(host);
  return name && (*name == "localhost" || net::Judge(policy_, limits_).may_resolve(*name));
}

bool ConnectionGuard::permits(const std::string& host, const net::Endpoint& endpoint) const {
  return net::Judge(policy_, limits_)
      .permits({endpoint, net::Links().is_own(endpoint.address), net::canonical_name(host).value_or("")});
}

bool ConnectionGuard::allows_by_name(const std::string& host, uint16_t port) const {
  const auto name = net::canonical_name(host);
  // Only the operator's own policy can vouch for a name.
  return name && net::Judge(policy_).allows_name(*name, port) && permits(host, {kSomePublicAddress, port});
}

std::string ConnectionGuard::encode() const { return dump_json({{"policy", policy_}, {"limits", limits_}}); }

ConnectionGuard ConnectionGuard::decode(std::string_view text) {
  constexpr std::string_view kWhat = "the network policy of a repository";
  const Json fields = parse_json(text, kWhat);
  return decoding(kWhat, [&] {
    return ConnectionGuard(fields.at("policy").get<net::Policy>(),
                           fields.at("limits").get<std::vector<net::Policy>>());
  });
}

}  // namespace aenv::remote
