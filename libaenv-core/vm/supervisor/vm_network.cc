#include "vm/supervisor/vm_network.h"

#include "vm/model/claim.h"
#include "vm/ops/network_control.h"
#include "vmm/host/drivers.h"

namespace aenv::vm {
namespace {

net::PolicyEvaluator evaluator_of(const VmRecord& record) {
  return net::PolicyEvaluator(record.network.policy, limits_of(record));
}

// Whether the VMM's jail makes the network namespace and the TAP device, rather than net::Nat.
bool has_own_tap(const VmRecord& record) {
  return vmm::traits_of(record.checkpoint.machine).opens_tap_by_name;
}

}  // namespace

VmNetwork::VmNetwork(const store::Store& store, const VmFolder& folder, VmRecord& record, bool waking,
                     std::optional<net::Uplink> uplink)
    : folder_(folder), record_(record), must_stay_online_(waking && record.online) {
  if (record_.network.mode == net::Mode::kNone) return;
  uplink_ = uplink ? *uplink : uplink_from(store::Settings::load(store));
  if (!has_own_tap(record_)) attempt([&] { begin(std::nullopt); });
}

void VmNetwork::begin(std::optional<pid_t> vmm) {
  nat_.emplace(
      net::Nat::Options{network_id_of(folder_, record_).text(), uplink_, denial_log(folder_),
                        folder_.console_log(),
                        vmm ? std::optional<Path>(fmt::format("/proc/{}/ns/net", *vmm)) : std::nullopt},
      evaluator_of(record_));
}

void VmNetwork::attempt(const std::function<void()>& step) try { step(); } catch (const Error& error) {
  nat_.reset();
  why_none_ = error.what();
  if (must_stay_online_) {
    fail(ErrorCode::kFailed,
         "the guest cannot have its network back: {}; `aenv-vm resume {}` wakes it without one", error.what(),
         record_.label());
  }
  // The mode "auto" may go without a network, unless there is an allow list, which shows that the guest needs
  // to reach something.
  const NetworkChoice& choice = record_.network;
  if (choice.mode == net::Mode::kAuto && choice.policy.allow.empty() && choice.limit.allow.empty()) return;
  fail(ErrorCode::kFailed, "the guest cannot have a network: {}; see `aenv doctor`, or use --net none",
       error.what());
}

UniqueFd VmNetwork::take_tap() {
  UniqueFd tap;
  if (nat_) attempt([&] { tap = nat_->await_tap(); });
  return tap;
}

agent::Connectivity VmNetwork::connect(vmm::Vmm& vmm) {
  if (record_.network.mode != net::Mode::kNone && has_own_tap(record_)) {
    attempt([&] {
      if (!vmm.has_network_card()) fail(ErrorCode::kFailed, "its machine has no network card");
      begin(vmm.process().pid());
      nat_->await_tap();
    });
  }
  if (nat_) attempt([&] { nat_->await_ready(); });
  record_.runtime["network"] = nat_ ? "nat" : why_none_ ? "none: " + *why_none_ : "none";
  if (why_none_) record_.runtime[kNetworkFailureFact] = *why_none_;
  record_.runtime["network_uplink"] = nat_ ? to_string(nat_->uplink()) : "none";
  record_.online = nat_.has_value();
  return nat_ ? agent::Connectivity::kOnline : agent::Connectivity::kOffline;
}

void VmNetwork::change_policy(const PolicyChange& change) {
  VmRecord changed = record_;
  apply(change, changed);
  if (nat_) nat_->enforce(evaluator_of(changed));
  record_.network = changed.network;
  record_.checkpoint.network_limits = changed.checkpoint.network_limits;
}

}  // namespace aenv::vm
