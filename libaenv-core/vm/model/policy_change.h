#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// A change to a VM's network policy. The fields take effect in this order.
struct PolicyChange {
  bool drop_limits = false;  // drops the limits that came from snapshots, and the API
  std::optional<net::Policy> limit;
  std::optional<net::Policy> replace;
  net::Rules remove;  // rules to drop; a rule that is in neither list is kNotFound
  net::Policy add;    // adding a rule to one list removes it from the other
};

// Applies the change to the record. If the change empties the allow list, a rule that denies "all" is added,
// because a policy without an allow list would open the whole internet.
void apply(const PolicyChange& change, VmRecord& record);
void serialize(Codec& codec, PolicyChange& change);

}  // namespace aenv::vm
