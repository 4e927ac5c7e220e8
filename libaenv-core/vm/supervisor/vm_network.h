#pragma once

#include "base/progress.h"
#include "guest/protocol/messages.h"
#include "net/nat.h"
#include "vm/model/record.h"
#include "vm/ops/network_control.h"

namespace aenv::vm {

// A running VM's network, inside its supervisor. With the mode "auto", the VM runs without a network if the
// host cannot provide one, and the record says why. This class keeps `record` up to date, and leaves storing
// it to the caller.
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
  void begin(std::optional<pid_t> vmm);
  void attempt(const std::function<void()>& step);

  const VmFolder& folder_;
  VmRecord& record_;
  const bool must_stay_online_;
  net::Uplink uplink_ = net::Uplink::kAuto;
  std::optional<std::string> why_none_;
  std::optional<net::Nat> nat_;
};

}  // namespace aenv::vm
