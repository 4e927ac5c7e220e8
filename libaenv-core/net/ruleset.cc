#include "net/ruleset.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "net/layout.h"

namespace aenv::net {
namespace {

constexpr uint64_t kAddressCount = uint64_t{1} << 32;

// The chain `judge` holds the policy. It sees every packet of the guest, and not only the first of each
// connection, so a new policy also ends the open connections that it forbids.
constexpr std::string_view kScript = R"(
add table inet aenv
flush table inet aenv
table inet aenv {{
  chain refuse {{
    limit rate 100/second burst 200 packets log group {group} snaplen 64 queue-threshold 1
    meta l4proto tcp reject with tcp reset
    reject with icmpx type admin-prohibited
  }}
  chain judge {{
{judge}  }}
  chain divert {{
    type nat hook prerouting priority -100
    iifname != "{tap}" accept
    ip daddr {gateway} tcp dport {dns} accept
{divert}  }}
  chain input {{
    type filter hook input priority 0; policy drop
    iifname != "{tap}" drop
    ip saddr != {guest} drop
    ct status dnat accept
    ip daddr {gateway} meta l4proto {{ tcp, udp }} th dport {dns} accept
    ct state new goto refuse
  }}
  chain forward {{
    type filter hook forward priority 0; policy drop
    meta nfproto != ipv4 drop
    iifname != "{tap}" ct state established,related accept
    iifname != "{tap}" drop
    ip saddr != {guest} drop
    ct state invalid drop
    # A connection from before a fork or a pause, which its peer does not know at this address.
    ct state new tcp flags & (syn | ack) != syn reject with tcp reset
    {quic}
    jump judge
    goto refuse
  }}
  chain disguise {{
    type nat hook postrouting priority 100
    oifname != "{tap}" masquerade
  }}
}}
)";

// These rules go ahead of the others in their chains. What the guest sends to a link is routed to the TUN,
// untracked, and so are the answers from there. The exception is a TCP connection: tracking begins with the
// SYN that comes back from the TUN, which is redirected to the supervisor's listener, and the rest follows
// it.
constexpr std::string_view kLinkRules = R"(
table inet aenv {{
  chain untrack {{
    type filter hook prerouting priority -300
    iifname "{tap}" tcp flags & (syn | ack) != syn accept
    iifname "{tap}" ip daddr {links} notrack
    iifname "{tun}" ip saddr {links} notrack
  }}
}}
insert rule inet aenv divert iifname "{tap}" ip daddr {links} accept
insert rule inet aenv divert iifname "{tun}" meta nfproto ipv4 meta l4proto tcp redirect to :{port}
insert rule inet aenv input iifname "{tun}" ct status dnat accept
insert rule inet aenv forward iifname "{tap}" oifname "{tun}" ct state untracked accept
insert rule inet aenv forward iifname "{tun}" oifname "{tap}" ct state untracked accept
)";

// The limit is in a table of its own, since a change of policy flushes the table `aenv` and would reset the
// count. Its chain comes just after connection tracking, and sees only the first packet of each connection.
constexpr std::string_view kConnectionLimit = R"(
table inet aenv_limit {{
  chain count {{
    type filter hook prerouting priority -150
    iifname "{}" ct status & confirmed == 0 ct count over {} drop
  }}
}}
)";

std::string accept_rule(std::string_view condition, const std::vector<Span>& spans) {
  if (spans.empty()) return {};
  std::vector<std::string> texts;
  for (const Span& span : spans) {
    const std::string first = Address::v4(span.first).text();
    texts.push_back(span.first == span.last ? first : first + "-" + Address::v4(span.last).text());
  }
  return fmt::format("{} ip daddr {{ {} }} accept\n", condition, join(texts, ", "));
}

std::string policy_rules(const PolicyEvaluator& evaluator, const std::vector<Cidr>& host) {
  std::string rules;
  for (const uint16_t port : evaluator.ports()) {
    const std::string condition = fmt::format("meta l4proto {{ tcp, udp }} th dport {}", port);
    rules += accept_rule(condition, open_addresses(evaluator, host, port)) + condition + " return\n";
  }
  return rules + accept_rule("", open_addresses(evaluator, host, 0));
}

// The rules that divert connections to the proxy: those to the host's loopback, and those on ports where the
// policy depends on the server's name.
std::string divert_rules(const PolicyEvaluator& evaluator) {
  const std::string redirect = fmt::format("redirect to :{}\n", layout::kProxyPort);
  const auto to_host = [&](uint16_t port) {
    return fmt::format("ip daddr {} {} {}", layout::kGateway.text(),
                       port == 0 ? "meta l4proto tcp" : fmt::format("tcp dport {}", port),
                       evaluator.permits({{layout::kLoopback, port}, true}) ? redirect : "accept\n");
  };
  std::string rules;
  for (const uint16_t port : evaluator.ports()) rules += to_host(port);
  rules += to_host(0);
  if (const std::set<uint16_t> ports = evaluator.ports_with_names(); !ports.empty()) {
    if (!evaluator.denies_some_name()) rules += "jump judge\n";
    std::vector<std::string> numbers;
    numbers.reserve(ports.size());
    for (const uint16_t port : ports) numbers.push_back(std::to_string(port));
    rules += fmt::format("meta nfproto ipv4 tcp dport {{ {} }} {}", join(numbers, ", "), redirect);
  }
  return rules;
}

std::string link_rules(const std::vector<Address>& links) {
  using fmt::arg;
  if (links.empty()) return {};
  std::vector<std::string> texts;
  texts.reserve(links.size());
  for (const Address& address : links) texts.push_back(address.text());
  return fmt::format(kLinkRules, arg("tap", layout::kTap), arg("tun", layout::kLinkTun),
                     arg("port", layout::kLinkPort), arg("links", "{ " + join(texts, ", ") + " }"));
}

}  // namespace

std::vector<Span> open_addresses(const PolicyEvaluator& evaluator, const std::vector<Cidr>& host,
                                 uint16_t port) {
  std::set<uint64_t> edges{0, kAddressCount};
  for (const std::vector<Cidr>& ranges : {evaluator.ranges(), host}) {
    for (const Cidr& range : ranges) {
      const uint64_t first = range.first.v4_number();
      if (range.first.is_v4()) edges.insert({first, first + (uint64_t{1} << (128 - range.bits))});
    }
  }
  std::vector<Span> spans;
  for (auto edge = edges.begin(); *edge != kAddressCount; ++edge) {
    const Span span{static_cast<uint32_t>(*edge), static_cast<uint32_t>(*std::next(edge) - 1)};
    const Address address = Address::v4(span.first);
    const bool is_host =
        std::any_of(host.begin(), host.end(), [&](const Cidr& range) { return range.contains(address); });
    if (!evaluator.permits({{address, port}, is_host})) continue;
    if (!spans.empty() && spans.back().last + 1 == span.first) {
      spans.back().last = span.last;
    } else {
      spans.push_back(span);
    }
  }
  return spans;
}

std::string connection_limit_ruleset(uint32_t max_connections) {
  return fmt::format(kConnectionLimit, layout::kTap, max_connections);
}

std::string namespace_ruleset(const PolicyEvaluator& evaluator, const std::vector<Cidr>& host,
                              const std::vector<Address>& links) {
  using fmt::arg;
  // The proxy cannot read the server's name in QUIC. When QUIC is refused, clients fall back to TCP.
  const std::string_view quic = evaluator.denies_some_name() ? "udp dport 443 goto refuse" : "";
  return fmt::format(kScript, arg("tap", layout::kTap), arg("guest", layout::kGuest.text()),
                     arg("gateway", layout::kGateway.text()), arg("dns", layout::kDnsPort),
                     arg("group", layout::kLogGroup), arg("judge", policy_rules(evaluator, host)),
                     arg("divert", divert_rules(evaluator)), arg("quic", quic)) +
         link_rules(links);
}

}  // namespace aenv::net
