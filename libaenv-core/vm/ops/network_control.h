#pragma once

#include "net/uplink.h"
#include "vm/model/record.h"

// What other processes can do about a VM's network.
namespace aenv::vm {

// The parts take effect in this order.
struct PolicyChange {
  bool drop_limits = false;  // those that came with snapshots, and from the API
  std::optional<net::Policy> limit;
  std::optional<net::Policy> replace;
  net::Rules remove;  // from either list; one that is in neither is kNotFound
  net::Policy add;    // a rule leaves the other list
};

// A change never empties an allow list without denying "all", since no list would open the internet.
void apply(const PolicyChange& change, VmRecord& record);
// Of a running or paused VM. An allow rule that could not take effect is kUsage. On return it holds for open
// connections too. It takes a message to the supervisor and, only if the packet filter must change, one short
// process.
void change_policy(const store::Store& store, const VmId& id, const PolicyChange& change);

// Whether it has a network now or, if it is not running, will be given one.
bool has_network(const VmRecord& record);
// All that narrow its policy.
std::vector<net::Policy> limits_of(const VmRecord& record);

Path denial_log(const VmFolder& folder);
// All that the policy has refused since the last call, as net::take_denials words it. It misses nothing that
// the guest has already seen fail, but of a flood it has only a sample. It empties the VM's log, so it is for
// a VM that is the caller's own.
std::vector<std::string> take_denials(const store::Store& store, const VmId& id);
net::Uplink uplink_from(const store::Settings& settings);

// Clears what the networks of these VMs have left on the host, once their supervisors have been killed.
void clear_networks(const std::vector<VmRecord>& records, Progress& progress);

void to_json(Json& json, const PolicyChange& change);
void from_json(const Json& json, PolicyChange& change);

}  // namespace aenv::vm
