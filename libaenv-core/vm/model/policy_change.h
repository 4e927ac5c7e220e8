#pragma once

#include "vm/model/record.h"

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
void serialize(Codec& codec, PolicyChange& change);

}  // namespace aenv::vm
