#pragma once

#include "base/progress.h"
#include "guest/protocol/messages.h"
#include "net/nat.h"
#include "vm/model/record.h"
#include "vm/ops/network_control.h"

namespace aenv::vm {

// A running VM's network, inside its supervisor. With the mode "auto", the VM runs without a network if the
// host cannot provide one, and the record says why. A VM that has links to other VMs keeps those in any case.
// This class keeps `record` up to date, and leaves storing it to the caller.
class VmNetwork {
 public:
  // Begins setting up the network, which goes on while the caller does other things. A VM that is `waking`
  // fails rather than lose the network that it had. Without an `uplink`, this process's settings choose one.
  VmNetwork(const store::Store& store, const VmFolder& folder, VmRecord& record, bool waking,
            std::optional<net::Uplink> uplink = std::nullopt);

  // The TAP device, for a VMM that is handed it as a descriptor. Empty if there is none to hand over.
  UniqueFd take_tap();
  // Returns once packets can pass, with what to tell the guest.
  agent::Connectivity connect(vmm::Vmm& vmm);

  // If this throws, the record keeps the old policy.
  void change_policy(const PolicyChange& change);

 private:
  [[nodiscard]] bool wants_uplink() const { return record_.network.mode != net::Mode::kNone && !why_none_; }
  [[nodiscard]] bool wants_tap() const { return wants_uplink() || !links_.empty(); }
  void begin(std::optional<Path> existing_namespace);
  void attempt(const std::function<void()>& step);

  const VmFolder& folder_;
  VmRecord& record_;
  const bool must_stay_online_;
  const std::vector<net::LinkRoute> links_;
  net::Uplink uplink_ = net::Uplink::kAuto;
  std::optional<std::string> why_none_;
  // Kept from `take_tap` until `connect`. If the uplink fails by then, links can still use the VMM's TAP.
  UniqueFd tap_namespace_;
  std::optional<net::Nat> nat_;
};

}  // namespace aenv::vm
