#include "vm/model/network_choice.h"

#include <algorithm>

#include "net/reach.h"

namespace aenv::vm {
namespace {

// Bounds the work that an untrusted snapshot can cause.
constexpr size_t kMaxInheritedRules = 4096;

}  // namespace

net::Uplink uplink_from(const store::Settings& settings) {
  const auto setting = settings.find("net-uplink");
  return setting ? setting->as(net::parse_uplink) : net::Uplink::kAuto;
}

void check(const NetworkRequest& request) {
  request.policy.check();
  request.limit.value_or(net::Policy()).check();
  net::Policy{request.required, {}}.check();
}

net::Mode mode_from(const store::Settings& settings) {
  const auto setting = settings.find("net");
  return setting ? setting->as(net::parse_mode) : net::Mode::kAuto;
}

net::Policy policy_from(const store::Settings& settings) {
  net::Policy policy;
  if (const auto setting = settings.find("net-allow")) {
    policy = setting->as([](const std::string& list) {
      if (list.empty())
        fail(ErrorCode::kUsage, "the allow list is empty; to allow nothing, set net-deny to all");
      return net::Policy::parse({list}, {});
    });
  }
  if (const auto setting = settings.find("net-deny"))
    policy.deny = setting->as([&](const std::string&) { return net::parse_rules(setting->as_list()); });
  return policy;
}

NetworkChoice choose_network(const store::Settings& settings, const NetworkRequest& request,
                             const std::optional<NetworkChoice>& parent, Checkpoint& checkpoint) {
  NetworkChoice choice{.mode = request.mode ? *request.mode : mode_from(settings)};
  choice.policy = parent && !request.reset ? parent->policy : policy_from(settings);
  if (!request.policy.allow.empty() || denies_all(request.policy)) choice.policy.allow = request.policy.allow;
  net::add_rules(choice.policy.deny, request.policy.deny);
  choice.policy.check();
  choice.limit = request.limit.value_or(net::Policy());
  // A fork's new limit narrows its parent's, and does not replace it.
  if (parent && parent->limit != choice.limit) add_limit(checkpoint, parent->limit);
  if (request.reset) checkpoint.network_limits.clear();
  const std::vector<net::Policy> limits = limits_of(checkpoint, choice);
  if (choice.mode == net::Mode::kNone && !request.required.empty()) {
    fail(ErrorCode::kUsage, "allowing {} needs a network, and {}; add --net nat",
         request.required.front().text(),
         parent && parent->mode == net::Mode::kNone ? "the parent VM has none"
         : request.mode                             ? "the mode is none"
                                                    : "the setting net is none");
  }
  net::check_rules_take_effect(request.required.empty() ? request.policy.allow : request.required,
                               choice.policy, limits);
  return choice;
}

std::vector<net::Policy> limits_of(const Checkpoint& checkpoint) try {
  std::vector<net::Policy> limits;
  size_t count = 0;
  for (const store::NetworkLimit& limit : checkpoint.network_limits) {
    limits.push_back(net::Policy::parse(limit.allow, limit.deny));
    count += 1 + limits.back().allow.size() + limits.back().deny.size();
    if (count > kMaxInheritedRules) fail(ErrorCode::kDamaged, "it has over {} rules", kMaxInheritedRules);
  }
  return limits;
} catch (const Error& error) {
  fail(ErrorCode::kDamaged, "the snapshot's network policy: {}; add --reset-policy to start without it",
       error.what());
}

std::vector<net::Policy> limits_of(const Checkpoint& checkpoint, const NetworkChoice& choice) {
  std::vector<net::Policy> limits = limits_of(checkpoint);
  if (!choice.limit.empty()) limits.push_back(choice.limit);
  return limits;
}

void add_limit(Checkpoint& checkpoint, const net::Policy& policy) {
  std::vector<store::NetworkLimit>& limits = checkpoint.network_limits;
  store::NetworkLimit limit{to_words(policy.allow), to_words(policy.deny)};
  if (!policy.empty() && std::find(limits.begin(), limits.end(), limit) == limits.end())
    limits.push_back(std::move(limit));
}

void serialize(Codec& codec, NetworkChoice& choice) {
  serialize(codec, choice.policy);
  codec.required("mode", choice.mode);
  codec.optional("limit", choice.limit);
}

void serialize(Codec& codec, NetworkRequest& request) {
  codec.optional("mode", request.mode);
  codec.defaulted("policy", request.policy);
  codec.defaulted("reset", request.reset);
  codec.optional("limit", request.limit);
  codec.optional("required", request.required);
}

}  // namespace aenv::vm
