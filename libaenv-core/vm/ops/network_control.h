#pragma once

#include "net/uplink.h"
#include "vm/model/policy_change.h"
#include "vm/model/record.h"

// What other processes can do about a VM's network.
namespace aenv::vm {

// Changes the policy of a running or paused VM. An allow rule that could not take effect is kUsage. On return
// the new policy holds for open connections too. The change costs one message to the supervisor and, only if
// the packet filter must change, one short-lived process.
void change_policy(const store::Store& store, const VmId& id, const PolicyChange& change);

// Whether the VM has a network now or, if it is not running, will be given one.
bool has_network(const VmRecord& record);
// All the limits that narrow the VM's policy.
std::vector<net::Policy> limits_of(const VmRecord& record);

Path denial_log(const VmFolder& folder);
// Returns what the policy has refused since the last call, such as "example.com (dns)". The list includes the
// refusals that the guest has only just seen. If there was a flood of refusals, it has only a sample. This
// empties the VM's log, so call it only for a VM of your own.
std::vector<std::string> take_denials(const store::Store& store, const VmId& id);

// Clears what the networks of these VMs have left on the host, once their supervisors have been killed.
void clear_networks(const std::vector<VmRecord>& records, Progress& progress);

// The key in a record's `runtime` that says why a VM which was to have a network has none.
constexpr const char* kNetworkFailureFact = "network_failure";

// Warns if any of these VMs was to have a network, and has just started without one.
void warn_if_offline(const store::Store& store, const std::vector<VmId>& ids, Progress& progress);

}  // namespace aenv::vm
