#include "net/reach.h"

#include <ifaddrs.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "net/layout.h"
#include "net/policy_evaluator.h"

namespace aenv::net {
namespace {

using Kind = Rule::Kind;

// How often a ReachCheck may compare a destination with a rule. Lists of the largest size need a tenth of
// this, unless they were built to shadow each other.
constexpr size_t kMaxComparisons = 50'000'000;
// This label is put before a wildcard's domain, to stand for any subdomain that has no rule of its own.
constexpr std::string_view kUnlistedLabel = "-.";

constexpr Cidr kLoopbackRange{Address::v4(0x7f000000), 96 + 8};
constexpr Cidr kThisNetwork{Address::v4(0), 96 + 8};
constexpr Cidr kMulticast{Address::v4(0xe0000000), 96 + 4};

// Uses getifaddrs(3) and not the class Links, so that commands which start VMs need not load a netlink
// library.
std::vector<Address> list_host_addresses() {
  std::vector<Address> addresses{layout::kLoopback};
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return addresses;
  const ScopeExit release([&] { ::freeifaddrs(first); });
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6))
      addresses.push_back(Endpoint::of(address).address);
  }
  return addresses;
}

// The first address after a range. After the highest range it wraps round to the lowest address.
Address first_after(const Cidr& range) {
  Address::Bytes bytes = range.first.bytes();
  for (unsigned bit = range.bits; bit-- > 0;) {
    const auto mask = static_cast<uint8_t>(0x80U >> bit % 8);
    bytes[bit / 8] ^= mask;
    if ((bytes[bit / 8] & mask) != 0) break;
  }
  return Address(bytes);
}

bool is_unicast(const Address& address) {
  return !kThisNetwork.contains(address) && !kMulticast.contains(address);
}

// A guest cannot send to IPv6 addresses or to most loopback ones. Only the proxy reaches those, as the
// address of an allowed name.
bool guest_can_address(const Address& address) {
  return address.is_v4() && (address == layout::kLoopback || !kLoopbackRange.contains(address));
}

std::string sample_name(const Rule& rule) {
  return rule.kind == Kind::kName ? rule.name : std::string(kUnlistedLabel) + rule.name;
}

// The addresses, ports and names to try: one from each group that the rules treat alike.
struct Samples {
  std::set<Address> addresses;
  std::set<uint16_t> ports{0, 80, 443};
  std::set<std::string> names;
  size_t rule_count = 0;

  Samples(const PolicyEvaluator& evaluator, const std::vector<Address>& host)
      : addresses(host.begin(), host.end()) {
    for (const Cidr& range : evaluator.ranges()) {
      addresses.insert({range.first, first_after({range.first}), first_after(range)});
    }
    addresses.insert(first_after(kMulticast));
    for (const Rule& rule : evaluator.all_rules()) {
      ports.insert(rule.port);
      if (rule.is_about_names()) names.insert(sample_name(rule));
      ++rule_count;
    }
  }
};

}  // namespace

// Searches for a destination that a rule opens under one set of policies.
class ReachCheck::Search {
 public:
  Search(const Policy& policy, const std::vector<Policy>& limits, ReachCheck& check)
      : evaluator_(policy, limits), samples_(evaluator_, check.host_addresses_), check_(check) {}

  bool opens_something(const Rule& rule) {
    if (rule.port != 0) return opens_port(rule, rule.port);
    return std::ranges::any_of(samples_.ports, [&](uint16_t port) { return opens_port(rule, port); });
  }

 private:
  bool opens_port(const Rule& rule, uint16_t port) {
    if (rule.is_about_names()) {
      if (rule.port == 0 && !is_web_port(port)) return false;
      if (opens_name(sample_name(rule), port)) return true;
      return rule.kind == Kind::kSubdomains &&
             std::ranges::any_of(samples_.names, [&](const std::string& name) {
               return name.ends_with("." + rule.name) && opens_name(name, port);
             });
    }
    return std::ranges::any_of(samples_.addresses, [&](const Address& address) {
      return covers(rule, address) && opens_address(address, port);
    });
  }

  bool covers(const Rule& rule, const Address& address) const {
    if (rule.kind == Kind::kRange) return rule.range.contains(address);
    if (rule.kind == Kind::kHost) return is_host(address);
    return is_public({{address}, is_host(address)});
  }

  bool opens_name(const std::string& name, uint16_t port) {
    if (is_out_of_budget()) return true;
    return evaluator_.allows_name(name, port) &&
           std::ranges::any_of(samples_.addresses,
                               [&](const Address& address) { return permits(address, port, name); });
  }

  bool opens_address(const Address& address, uint16_t port) {
    if (is_out_of_budget() || (guest_can_address(address) && permits(address, port, {}))) return true;
    return std::ranges::any_of(samples_.names, [&](const std::string& name) {
      return is_out_of_budget() || (evaluator_.allows_name(name, port) && permits(address, port, name));
    });
  }

  bool permits(const Address& address, uint16_t port, const std::string& name) {
    return is_out_of_budget() ||
           (is_unicast(address) && evaluator_.permits({{address, port}, is_host(address), name}));
  }

  bool is_host(const Address& address) const {
    return kLoopbackRange.contains(address) || std::ranges::count(check_.host_addresses_, address) > 0;
  }

  // Charges the budget for one call of the evaluator, and returns whether the budget is used up.
  bool is_out_of_budget() {
    check_.comparisons_left_ -= std::min(check_.comparisons_left_, samples_.rule_count);
    return check_.comparisons_left_ == 0;
  }

  const PolicyEvaluator evaluator_;
  const Samples samples_;
  ReachCheck& check_;
};

ReachCheck::ReachCheck(Policy policy, std::vector<Policy> limits)
    : policy_(std::move(policy)),
      limits_(std::move(limits)),
      host_addresses_(list_host_addresses()),
      comparisons_left_(kMaxComparisons),
      in_force_(std::make_unique<Search>(policy_, limits_, *this)) {}

ReachCheck::~ReachCheck() = default;

std::optional<std::string> ReachCheck::why_ineffective(const Rule& rule) {
  if (comparisons_left_ == 0 || in_force_->opens_something(rule)) return std::nullopt;
  const auto opens_under = [&](const Policy& policy) {
    return Search(policy, {}, *this).opens_something(rule);
  };
  const bool is_own = std::ranges::count(policy_.allow, rule) > 0;
  if (!opens_under(
          {{rule, Rule::parse(rule.port == 0 ? "a.test" : fmt::format("a.test:{}", rule.port))}, {}})) {
    return kLoopbackRange.contains(rule.range.first) ? "for the host's ports write host or host:PORT"
                                                     : "no guest can send anything to such an address";
  }
  if (!opens_under({is_own ? policy_.allow : Rules{rule}, {}}))
    return "a guest reaches such an address only through a name; allow the server's name too";
  if (!is_own) return "it lies outside what the host's policy, or that of the snapshot or parent, allows";
  if (!opens_under(policy_)) return "a deny rule covers all of it, and of two equal rules the denial wins";
  return "the policy that came with the snapshot or from the API forbids all of it; --reset-policy, or "
         "`aenv-net policy --reset`, drops that policy";
}

void check_rules_take_effect(const Rules& rules, const Policy& policy, const std::vector<Policy>& limits) {
  if (rules.empty()) return;
  ReachCheck check(policy, limits);
  for (const Rule& rule : rules) {
    if (const auto reason = check.why_ineffective(rule))
      fail(ErrorCode::kUsage, "allowing {} would have no effect: {}", rule.text(), *reason);
  }
}

}  // namespace aenv::net
