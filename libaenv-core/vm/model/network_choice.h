#pragma once

#include "net/policy.h"
#include "net/uplink.h"
#include "storage/store/settings.h"
#include "vm/model/checkpoint.h"

// Which network a new VM gets, and what its snapshots pass on.
namespace aenv::vm {

// What the operator has chosen for one VM. The limits that it inherits from snapshots are in its checkpoint.
struct NetworkChoice {
  net::Mode mode = net::Mode::kNone;
  net::Policy policy;
  // What a client of the API has asked for, which can only narrow `policy`. Forks inherit it, and snapshots
  // do not.
  net::Policy limit;
};

// What a spec says about the network.
struct NetworkRequest {
  std::optional<net::Mode> mode;
  // This policy's allow list, if it has one, replaces that of the parent VM or the settings. Its deny list
  // adds to theirs.
  net::Policy policy;
  // If set, the policy begins from the settings, and the rules of the snapshot or the parent VM are dropped.
  bool reset = false;
  std::optional<net::Policy> limit;
  // The allow rules that the user or a client gave for this very VM, in `policy` or in `limit`. It is an
  // error to give such rules to a VM that will have no network. Rules that are only inherited from a template
  // cause no such error.
  net::Rules required;
};

// Throws kUsage if a list has too many rules, or rules that contradict each other.
void check(const NetworkRequest& request);

net::Uplink uplink_from(const store::Settings& settings);
net::Mode mode_from(const store::Settings& settings);
net::Policy policy_from(const store::Settings& settings);

// Decides a new VM's network mode and policy. For a fork, `parent` is the parent VM's choice, and `request`
// must already include what it inherits. `request.reset` clears the checkpoint's limits. Throws kUsage if an
// allow rule of the request could not take effect.
NetworkChoice choose_network(const store::Settings& settings, const NetworkRequest& request,
                             const std::optional<NetworkChoice>& parent, Checkpoint& checkpoint);

// The checkpoint's limits. A limit that cannot be parsed is kDamaged.
std::vector<net::Policy> limits_of(const Checkpoint& checkpoint);
// The checkpoint's limits, followed by the choice's own limit.
std::vector<net::Policy> limits_of(const Checkpoint& checkpoint, const NetworkChoice& choice);
// Adds the policy to the checkpoint's limits, so that it restricts every VM that is started from the
// checkpoint.
void add_limit(Checkpoint& checkpoint, const net::Policy& policy);

void serialize(Codec& codec, NetworkChoice& choice);
void serialize(Codec& codec, NetworkRequest& request);

}  // namespace aenv::vm
