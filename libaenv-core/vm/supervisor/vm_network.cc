#include "vm/supervisor/vm_network.h"

#include <algorithm>

#include "vm/model/claim.h"
#include "vm/ops/linked_vm.h"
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

// A new VM fails to start if the VM of one of its links has ended. A VM that resumes, or is reset, does
// without that link.
std::vector<net::LinkRoute> link_routes_of(const store::Store& store, const VmRecord& record) {
  const std::vector<Link>& links = record.kept.links;
  std::vector<std::string> names(links.size());
  std::transform(links.begin(), links.end(), names.begin(), [](const Link& link) { return link.name; });
  const std::vector<net::LinkAddress> addresses = net::assign_link_addresses(names);
  std::vector<net::LinkRoute> routes;
  for (size_t i = 0; i < links.size(); ++i) {
    const std::optional<VmId> id = VmId::parse(links[i].vm);
    if (!id) fail(ErrorCode::kDamaged, "link {} has no VM's ID", links[i].name);
    const auto target = std::make_shared<LinkedVm>(store, *id);
    if (record.state == VmState::kStarting && !record.replaces)
      with_context("link " + links[i].name, [&] { target->check_exists(); });
    routes.push_back({addresses[i], target});
  }
  return routes;
}

}  // namespace

VmNetwork::VmNetwork(const store::Store& store, const VmFolder& folder, VmRecord& record, bool waking,
                     std::optional<net::Uplink> uplink)
    : folder_(folder),
      record_(record),
      must_stay_online_(waking && record.online),
      links_(link_routes_of(store, record)) {
  if (wants_uplink()) uplink_ = uplink ? *uplink : uplink_from(store::Settings::load(store));
  if (wants_tap() && !has_own_tap(record_)) attempt([&] { begin(std::nullopt); });
}

void VmNetwork::begin(std::optional<Path> existing_namespace) {
  nat_.emplace(net::Nat::Options{.vm_id = network_id_of(folder_, record_).text(),
                                 .uplink = uplink_,
                                 .denial_log = denial_log(folder_),
                                 .console_log = folder_.console_log(),
                                 .existing_namespace = std::move(existing_namespace),
                                 .links = links_,
                                 .links_only = !wants_uplink()},
               evaluator_of(record_));
}

// If `step` fails, this either throws or gives the uplink up. So it can fail without throwing only once.
void VmNetwork::attempt(const std::function<void()>& step) try { step(); } catch (const Error& error) {
  nat_.reset();
  if (!wants_uplink()) fail(ErrorCode::kFailed, "the guest cannot have its links: {}", error.what());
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
  while (wants_tap() && !has_own_tap(record_) && !tap) {
    attempt([&] {
      if (!nat_) begin(std::nullopt);
      UniqueFd made = nat_->await_tap();
      tap_namespace_ = open_file(fd_path(nat_->network_namespace()), O_RDONLY);
      tap = std::move(made);
    });
  }
  return tap;
}

agent::Connectivity VmNetwork::connect(vmm::Vmm& vmm) {
  for (bool ready = false; wants_tap() && !ready;) {
    attempt([&] {
      if (!vmm.has_network_card()) fail(ErrorCode::kFailed, "its machine has no network card");
      if (!nat_) {
        begin(has_own_tap(record_) ? fmt::format("/proc/{}/ns/net", vmm.process().pid())
                                   : fd_path(tap_namespace_.get()));
        nat_->await_tap();
      }
      nat_->await_ready();
      ready = true;
    });
  }
  tap_namespace_.reset();
  record_.online = wants_uplink();
  record_.runtime["network"] = record_.online ? "nat" : why_none_ ? "none: " + *why_none_ : "none";
  if (why_none_) record_.runtime[kNetworkFailureFact] = *why_none_;
  record_.runtime["network_uplink"] = nat_ ? to_string(nat_->uplink()) : "none";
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
