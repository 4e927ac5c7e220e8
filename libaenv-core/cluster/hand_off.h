#pragma once

// Having other nodes start VMs for this one.

#include <functional>

#include "cluster/cluster.h"

namespace aenv::cluster {

// How many VMs a node sends to others at once, and how long another node has to start one.
constexpr size_t kMaxHandOffsAtOnce = 4;
constexpr std::chrono::minutes kHandOffTimeout{2};

// Calls `ask` for the best nodes one by one, until one does not throw. Attempts count from 1. If all refuse,
// this throws the last one's error, and if there is no node to ask, kOverloaded.
void hand_off(Cluster& cluster, const Requirements& needs,
              const std::function<void(const Member&, uint64_t attempt)>& ask);

// Forks a VM onto whichever nodes have room, for when its own is full. All start, or those that did are
// removed.
std::vector<vm::VmId> fork_elsewhere(Cluster& cluster, const vm::VmRecord& parent, uint32_t count,
                                     const vm::LifetimeChange& lifetime);

}  // namespace aenv::cluster
