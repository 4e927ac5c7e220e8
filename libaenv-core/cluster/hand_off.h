#pragma once

// Asking other nodes to start VMs for this node.

#include <functional>

#include "cluster/cluster.h"

namespace aenv::cluster {

// How many VMs a node sends to others at once, and how long another node has to start one.
constexpr size_t kMaxHandOffsAtOnce = 4;
constexpr std::chrono::minutes kHandOffTimeout{2};

// Calls `ask` for the best nodes one by one, until a call does not throw. Attempts count from 1. If all nodes
// refuse, this throws the last node's error. If there is no node to ask, it throws kOverloaded.
void hand_off(Cluster& cluster, const Requirements& needs,
              const std::function<void(const Member&, uint64_t attempt)>& ask);

// Forks a VM onto whichever nodes have room, for when the VM's own node is full. If any fork fails to start,
// the forks that did start are removed.
std::vector<vm::VmId> fork_elsewhere(Cluster& cluster, const vm::VmRecord& parent, uint32_t count,
                                     const vm::LifetimeChange& lifetime);

}  // namespace aenv::cluster
