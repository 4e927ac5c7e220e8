#pragma once

#include "storage/store/inventory.h"

namespace aenv::store {

// What killed commands left behind, and caches of things that are gone. None of it is damage, and nothing
// needs it. Abandoned workspaces are not included: remove_abandoned_workspaces must hold their locks to
// remove them.
std::vector<Path> find_debris(const Store& store, const Inventory& inventory);

// The cached blocks of layers that are no longer remote. find_debris includes these.
std::vector<Path> find_orphaned_blocks(const Store& store, const Inventory& inventory);

// The layers and snapshots that the cache of build steps lists.
std::set<Digest> find_build_results(const Store& store);

// Syncs the folders of records, VMs and volumes. Call this before removing layers, so that a power cut cannot
// bring back a removed holder whose layers are gone.
void sync_holders(const Store& store);

}  // namespace aenv::store
