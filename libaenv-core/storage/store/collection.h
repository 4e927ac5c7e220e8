#pragma once

#include "storage/store/inventory.h"

namespace aenv::store {

struct CollectionPolicy {
  // Whatever was used more recently is spared, as is what is named and what VMs and work in progress need.
  // Without it, that is two weeks for what was made by hand and cannot be made again, and an hour for the
  // rest.
  std::optional<WallClock::duration> older_than;
  // Stop once the state directory is this small. To get there, cached boots of spared records go too.
  std::optional<uint64_t> max_size_bytes;
  bool dry_run = false;
};

struct Collected {
  enum class Kind { kImage, kSnapshot, kDerived, kLayer };

  Kind kind;
  Digest id;       // for kDerived, the record's
  uint64_t bytes;  // without its layers, which are listed themselves
};

struct Collection {
  std::vector<Collected> removed;  // the least recently used first
  uint64_t freed_bytes = 0;
  uint64_t remaining_bytes = 0;
  // Records that may need any layer. While there is one, no layer is removed.
  std::set<Path> illegible;
  // The errors of names that may mean any record. While there is one, no record is removed.
  std::vector<std::string> damaged_names;
};

// Garbage collection. It is safe beside any other command, may be killed at any point, and needs no free
// space.
Collection collect(const Store& store, const CollectionPolicy& policy);

}  // namespace aenv::store
