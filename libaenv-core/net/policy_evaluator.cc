#include "net/policy_evaluator.h"

#include <algorithm>

#include "net/layout.h"

namespace aenv::net {
namespace {

using Kind = Rule::Kind;

constexpr int kOneAddress = 128;
constexpr std::array<uint16_t, 2> kWebPorts{80, 443};

// The ranges that are not the public internet. For IPv6 they are everything outside 2000::/3, and the tunnel
// ranges that embed IPv4 addresses.
const std::vector<Cidr>& non_public_ranges() {
  static const std::vector<Cidr> ranges = [] {
    std::vector<Cidr> parsed;
    for (const char* text :
         {"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16", "169.254.0.0/16",
          "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "::/3",
          "2001::/32", "2002::/16", "4000::/2", "8000::/1", "fc00::/7", "fe80::/10"}) {
      parsed.push_back(Cidr::parse(text).value());
    }
    return parsed;
  }();
  return ranges;
}

// How specific a range is: its prefix length in the mapped form, or 0 for a whole address family.
int narrowness(const Cidr& range) {
  return range.bits == 96 && range.first.is_v4() ? 0 : static_cast<int>(range.bits);
}

// How narrow an allow rule must be to open the destination, so that a broad rule does not open a private
// range or the host by accident. It is 0 for a public destination.
int required_narrowness(const Destination& destination) {
  int required = destination.is_host ? kOneAddress : 0;
  for (const Cidr& range : non_public_ranges()) {
    if (range.contains(destination.endpoint.address)) required = std::max(required, narrowness(range));
  }
  return required;
}

struct Verdict {
  int narrowness = 0;
  bool has_port = false;
  bool denied = false;

  auto operator<=>(const Verdict&) const = default;
};

// The narrowest rule that matches decides. `match` gives a rule's narrowness, if it matches.
template <typename Match>
std::optional<Verdict> decide(const Policy& policy, Match&& match) {
  std::optional<Verdict> best;
  for (const bool denying : {false, true}) {
    for (const Rule& rule : denying ? policy.deny : policy.allow) {
      if (const std::optional<int> narrowness = match(rule, denying))
        best = std::max(best, std::optional(Verdict{*narrowness, rule.port != 0, denying}));
    }
  }
  return best;
}

std::optional<int> if_true(bool matches, int narrowness) {
  return matches ? std::optional(narrowness) : std::nullopt;
}

std::optional<int> match_name(const Rule& rule, std::string_view name) {
  const size_t length = rule.name.size();
  if (rule.kind == Kind::kName) return if_true(name == rule.name, static_cast<int>(length));
  return if_true(rule.kind == Kind::kSubdomains && name.size() > length && name.ends_with(rule.name) &&
                     name[name.size() - length - 1] == '.',
                 static_cast<int>(length));
}

std::optional<Verdict> by_name(const Policy& policy, std::string_view name, uint16_t port) {
  if (name.empty()) return std::nullopt;
  return decide(policy, [&](const Rule& rule, bool denying) {
    return (rule.port == 0 ? denying || is_web_port(port) : rule.port == port) ? match_name(rule, name)
                                                                               : std::nullopt;
  });
}

std::optional<Verdict> by_address(const Policy& policy, const Destination& destination, int required) {
  return decide(policy, [&](const Rule& rule, bool denying) -> std::optional<int> {
    if (rule.port != 0 && rule.port != destination.endpoint.port) return std::nullopt;
    switch (rule.kind) {
      case Kind::kAll:
        return -1;
      case Kind::kPublic:
        return if_true(required == 0, 0);
      case Kind::kHost:
        return if_true(destination.is_host, kOneAddress);
      case Kind::kRange:
        return if_true(rule.range.contains(destination.endpoint.address) &&
                           (denying || narrowness(rule.range) >= required),
                       narrowness(rule.range));
      default:
        return std::nullopt;
    }
  });
}

// `required` is the destination's required_narrowness. Keeping guests from non-public addresses is up to the
// operator's policy, so a limit applies `required` only to its own rules for addresses.
bool passes(const Policy& policy, bool is_limit, const Destination& destination, int required) {
  const auto address = by_address(policy, destination, required);
  const auto name = by_name(policy, destination.name, destination.endpoint.port);
  if (name && name->denied) return false;
  // A rule for the address decides, with one exception: an allowed name overrules a blanket denial, such as
  // "all" or "public". It does not overrule the denial of a specific range.
  if (address && (!address->denied || !name || address->narrowness > 0)) return !address->denied;
  return (name || policy.allow.empty()) && (required == 0 || is_limit);
}

// A DNS query can carry data out of the guest, so a name is resolved only if that name, or the whole
// internet, is allowed on some port.
bool resolves(const Policy& policy, std::string_view name) {
  const auto verdict = decide(policy, [&](const Rule& rule, bool denying) -> std::optional<int> {
    if (denying && rule.port != 0) return std::nullopt;
    if (rule.is_about_names()) return match_name(rule, name);
    if (rule.kind == Kind::kAll) return -1;
    return if_true(rule.kind == Kind::kPublic ||
                       (rule.kind == Kind::kRange && rule.range.first.is_v4() && narrowness(rule.range) == 0),
                   0);
  });
  return verdict ? !verdict->denied : policy.allow.empty();
}

}  // namespace

bool is_web_port(uint16_t port) { return std::ranges::count(kWebPorts, port) > 0; }

bool is_public(const Destination& destination) { return required_narrowness(destination) == 0; }

PolicyEvaluator::PolicyEvaluator(Policy policy, std::vector<Policy> limits) : policies_(std::move(limits)) {
  policies_.insert(policies_.begin(), std::move(policy));
}

bool PolicyEvaluator::permits(const Destination& destination) const {
  const Address& address = destination.endpoint.address;
  if (layout::kUplinks.contains(address) || layout::kGuestLink.contains(address)) return false;
  const int required = required_narrowness(destination);
  return std::all_of(policies_.begin(), policies_.end(), [&](const Policy& policy) {
    return passes(policy, &policy != policies_.data(), destination, required);
  });
}

bool PolicyEvaluator::may_resolve(std::string_view name) const {
  return std::all_of(policies_.begin(), policies_.end(),
                     [&](const Policy& policy) { return resolves(policy, name); });
}

bool PolicyEvaluator::allows_name(std::string_view name, uint16_t port) const {
  return !denies_name(name, port) && may_resolve(name) &&
         std::any_of(policies_.begin(), policies_.end(),
                     [&](const Policy& policy) { return by_name(policy, name, port).has_value(); });
}

bool PolicyEvaluator::denies_name(std::string_view name, uint16_t port) const {
  return std::any_of(policies_.begin(), policies_.end(), [&](const Policy& policy) {
    return by_name(policy, name, port).value_or(Verdict()).denied;
  });
}

Rules PolicyEvaluator::all_rules() const {
  Rules rules;
  for (const Policy& policy : policies_) {
    rules.insert(rules.end(), policy.allow.begin(), policy.allow.end());
    rules.insert(rules.end(), policy.deny.begin(), policy.deny.end());
  }
  return rules;
}

std::set<uint16_t> PolicyEvaluator::ports() const {
  std::set<uint16_t> ports;
  for (const Rule& rule : all_rules()) {
    if (rule.port != 0 && !rule.is_about_names()) ports.insert(rule.port);
  }
  return ports;
}

std::set<uint16_t> PolicyEvaluator::ports_with_names() const {
  std::set<uint16_t> ports;
  for (const Rule& rule : all_rules()) {
    if (!rule.is_about_names()) continue;
    if (rule.port != 0) {
      ports.insert(rule.port);
    } else {
      ports.insert(kWebPorts.begin(), kWebPorts.end());
    }
  }
  return ports;
}

bool PolicyEvaluator::denies_some_name() const {
  return std::any_of(policies_.begin(), policies_.end(), [](const Policy& policy) {
    return std::any_of(policy.deny.begin(), policy.deny.end(),
                       [](const Rule& rule) { return rule.is_about_names(); });
  });
}

std::vector<Cidr> PolicyEvaluator::ranges() const {
  std::vector<Cidr> ranges = non_public_ranges();
  ranges.insert(ranges.end(), {layout::kUplinks, layout::kGuestLink});
  for (const Rule& rule : all_rules()) {
    if (rule.kind == Kind::kRange) ranges.push_back(rule.range);
  }
  return ranges;
}

}  // namespace aenv::net
