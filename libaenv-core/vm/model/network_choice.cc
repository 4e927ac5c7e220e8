#include "vm/model/network_choice.h"

#include <algorithm>

#include "base/json.h"
#include "net/reach.h"

namespace aenv::vm {
namespace {

// Bounds the work that a stranger's snapshot can cause.
constexpr size_t kMaxInheritedRules = 4096;

}  // namespace

net::Mode mode_from(const store::Settings& settings) {
  const auto setting = settings.find("net");
  return setting ? setting->as(net::parse_mode) : net::Mode::kAuto;
}

net::Policy policy_from(const store::Settings& settings) {
  net::Policy policy;
  if (const auto setting = settings.find("net-allow")) {
    policy = setting->as([](const std::string& list) {
      if (list.empty())
        fail(ErrorKind::kUsage, "the allow list is empty; to allow nothing, set net-deny to all");
      return net::Policy::parse({list}, {});
    });
  }
  if (const auto setting = settings.find("net-deny"))
    policy.deny = setting->as([&](const std::string&) { return net::parse_rules(setting->as_list()); });
  return policy;
}

NetworkChoice choose_network(const store::Settings& settings, const NetworkRequest& request,
                             const std::optional<NetworkChoice>& parent, Checkpoint& checkpoint) {
  NetworkChoice choice{.mode = request.mode ? *request.mode : parent ? parent->mode : mode_from(settings)};
  choice.policy = parent && !request.reset ? parent->policy : policy_from(settings);
  if (!request.policy.allow.empty() || denies_all(request.policy)) choice.policy.allow = request.policy.allow;
  net::add_rules(choice.policy.deny, request.policy.deny);
  choice.policy.check();
  choice.limit = request.limit.value_or(parent && !request.reset ? parent->limit : net::Policy());
  if (request.reset) checkpoint.network_limits.clear();
  const std::vector<net::Policy> limits = limits_of(checkpoint, choice);
  if (choice.mode == net::Mode::kNone && !request.required.empty()) {
    fail(ErrorKind::kUsage, "allowing {} needs a network, and {}; add --net nat",
         request.required.front().text(),
         request.mode ? "the mode is none"
         : parent     ? "the parent VM has none"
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
    if (count > kMaxInheritedRules) fail(ErrorKind::kDamaged, "it has over {} rules", kMaxInheritedRules);
  }
  return limits;
} catch (const Error& error) {
  fail(ErrorKind::kDamaged, "the snapshot's network policy: {}; add --reset-policy to start without it",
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

void to_json(Json& json, const NetworkChoice& choice) {
  json = choice.policy;
  json["mode"] = to_string(choice.mode);
  if (!choice.limit.empty()) json["limit"] = choice.limit;
}

void from_json(const Json& json, NetworkChoice& choice) {
  choice = {net::parse_mode(json.at("mode").get<std::string>()), json.get<net::Policy>(),
            json.value("limit", net::Policy())};
}

}  // namespace aenv::vm
