#include "build/network.h"

#include <algorithm>

#include "base/codec.h"
#include "build/key.h"

namespace aenv::build {
namespace {

bool has_uplink(const store::Settings& settings) {
  const net::Uplink wanted = vm::uplink_from(settings);
  try {
    return wanted != net::Uplink::kNone && !net::usable_uplinks(wanted).empty();
  } catch (const Error&) {
    return false;  // usable_uplinks throws to explain why there is no uplink
  }
}

}  // namespace

Network::Network(const BuildState& state, const vm::NetworkRequest& request, const store::Record& image) {
  vm::Checkpoint checkpoint{.network_limits = image.network_limits};
  choice_ = vm::choose_network(state.settings, request, std::nullopt, checkpoint);
  is_expected_ = choice_.mode != net::Mode::kNone && has_uplink(state.settings);
  limits_ = vm::limits_of(checkpoint, choice_);
  if (choice_.mode == net::Mode::kNone) limits_.push_back(net::Policy::parse({}, {"all"}));
}

Network Network::of_steps(const BuildState& state, const store::Record& image) {
  return {state, state.spec.step_network.value_or(state.spec.machine.network), image};
}

bool Network::denies_all() const {
  const auto is_closed = [](const net::Policy& policy) {
    return net::denies_all(policy) && policy.allow.empty();
  };
  return is_closed(choice_.policy) || std::ranges::any_of(limits_, is_closed);
}

Digest Network::digest() const {
  return Key().add(to_json_text(choice_.policy), to_json_text(limits_)).finish();
}

std::shared_ptr<const repo::ConnectionGuard> Network::guard() const {
  return std::make_shared<const repo::ConnectionGuard>(choice_.policy, limits_);
}

Error with_denials(const Error& error, const std::string& denials) {
  if (denials.empty()) return error;
  return error.with_remedy(denials + "; see --allow");
}

}  // namespace aenv::build
