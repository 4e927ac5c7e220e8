#include "vm/doctor/network.h"

#include "net/helper.h"
#include "net/nat.h"
#include "vm/ops/network_control.h"

namespace aenv::vm {
namespace {

// Returns the uplink that works. A veth is not tried, since that would change the host's firewall.
net::Uplink try_uplink(const store::Store& store, net::Uplink wanted) {
  if (net::usable_uplinks(wanted).front() == net::Uplink::kVeth) {
    net::try_namespace();
    return net::Uplink::kVeth;
  }
  const store::Workspace workspace(store);
  net::Nat nat({.uplink = wanted, .denial_log = workspace.folder() / "denials"},
               net::PolicyEvaluator(net::Policy(), {}));
  const UniqueFd tap = nat.await_tap();
  nat.await_ready();
  return nat.uplink();
}

}  // namespace

Finding examine_network(const store::Store& store, const store::Settings& settings) {
  const net::Mode mode = mode_from(settings);
  const net::Uplink wanted = uplink_from(settings);
  if (mode == net::Mode::kNone) return {"network", Grade::kWorks, "none", "the setting net asks for it"};
  try {
    const net::Uplink uplink = try_uplink(store, wanted);
    const std::string choice = fmt::format("nat, through {}", to_string(uplink));
    if (uplink == net::Uplink::kVeth) return {"network", Grade::kBest, choice, ""};
    return {"network", Grade::kWorks, choice,
            wanted == net::Uplink::kAuto ? "with `sudo`, a guest gets a veth, which is faster"
                                         : "the setting net-uplink asks for it"};
  } catch (const Error& error) {
    return {"network", mode == net::Mode::kNat ? Grade::kMissing : Grade::kWorks, "none", error.what()};
  }
}

}  // namespace aenv::vm
