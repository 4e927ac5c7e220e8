#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// A change to a VM's network policy. The fields take effect in this order.
struct PolicyChange {
  bool drop_limits = false;  // those that came with snapshots, and from the API
  std::optional<net::Policy> limit;
  std::optional<net::Policy> replace;
  net::Rules remove;  // rules to drop from either list; one that is in neither is kNotFound
  net::Policy add;    // adding a rule to one list removes it from the other
};

// A change never empties an allow list without denying "all", since no list would open the internet.
void apply(const PolicyChange& change, VmRecord& record);
void serialize(Codec& codec, PolicyChange& change);

}  // namespace aenv::vm
