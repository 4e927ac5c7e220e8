#include "build/network.h"

#include "base/codec.h"
#include "base/text.h"
#include "build/key.h"
#include "vm/ops/network_control.h"

namespace aenv::build {
namespace {

constexpr size_t kMaxNamedDenials = 5;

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

Digest Network::digest() const {
  return Key().add(to_json_text(choice_.policy), to_json_text(limits_)).finish();
}

std::shared_ptr<const repo::ConnectionGuard> Network::guard() const {
  return std::make_shared<const repo::ConnectionGuard>(choice_.policy, limits_);
}

std::string describe_denials(const BuildState& state, const vm::VmId& vm) {
  std::vector<std::string> denials = vm::take_denials(state.store, vm);
  if (denials.size() > kMaxNamedDenials) {
    const size_t others = denials.size() - kMaxNamedDenials;
    denials.resize(kMaxNamedDenials);
    denials.push_back(fmt::format("and {} more", others));
  }
  return denials.empty() ? "" : "the network policy denied " + join(denials, ", ");
}

Error with_denials(const Error& error, const std::string& denials) {
  if (denials.empty()) return error;
  return error.with_remedy(denials + "; see --allow");
}

}  // namespace aenv::build
