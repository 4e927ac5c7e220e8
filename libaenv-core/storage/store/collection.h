#pragma once

// Garbage collection. It takes an inventory (inventory.h), plans what to remove, and removes it.
//
// A record, which is an image or a snapshot, is in one of four states:
//   pinned       A VM, a volume or the lease of a workspace mentions it. It is kept.
//   named        It has a name. It is kept, but its cached boots may go to meet a size limit.
//   recent       It was used, or lost its name, within the grace period. It is kept.
//   collectable  None of the above. The least recently used goes first.
//
// A layer is kept while any holder mentions its digest: a record, a record's cached boots, a VM, a volume, a
// lease, or a file in damaged/. The layer is removed together with its last holder. A layer that had no
// holder to begin with is kept for the grace period, since an interrupted pull may be tried again.
//
// This relies on three rules that the rest of aenv keeps:
//  1. Whoever uses or adds a layer or a record leases it first, and checks that it exists afterwards. Leases
//     and names are added under the shared collection lock, and gc holds that lock exclusively.
//  2. A lease is dropped only after a record, a VM or a volume mentions the layer. The inventory reads leases
//     first, so it cannot miss a layer that is passing from one to the other.
//  3. A holder's file spells each digest as "sha256:HEX". gc searches the text for these (mentions.h), so it
//     needs to understand no other folder's formats.
//
// When in doubt, gc keeps things: an unreadable record keeps every layer, and a damaged name keeps every
// record. Records are removed, and their folders synced, before any layer is. So neither a kill nor a power
// cut leaves a record without its layers.

#include "storage/store/inventory.h"

namespace aenv::store {

struct CollectionPolicy {
  // The grace period: whatever was used more recently is kept. If this is unset, the period is two weeks for
  // what was made by hand and cannot be made again, and an hour for the rest.
  std::optional<WallClock::duration> older_than;
  // Stop once the state directory is this small. To get there, the cached boots of kept records are removed
  // too.
  std::optional<uint64_t> max_size_bytes;
  bool dry_run = false;
};

struct Collected {
  enum class Kind { kImage, kSnapshot, kDerived, kLayer, kCopy };

  Kind kind;
  Digest id;       // for kDerived, the ID of the record that it was derived from
  uint64_t bytes;  // excludes the item's layers, which are listed separately
};

struct Collection {
  std::vector<Collected> removed;  // the least recently used first
  uint64_t freed_bytes = 0;
  uint64_t remaining_bytes = 0;
  // Records that cannot be read, and so may need any layer. While any such record exists, no layer is
  // removed.
  std::set<Path> illegible;
  // The errors of damaged names, which may point to any record. While any name is damaged, no record is
  // removed.
  std::vector<std::string> damaged_names;
};

// Collects garbage. Any other command may run at the same time. This may be killed at any point, and needs no
// free space.
Collection collect(const Store& store, const CollectionPolicy& policy);

}  // namespace aenv::store
