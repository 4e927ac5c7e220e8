#pragma once

#include "vm/model/launch_plan.h"

namespace aenv::vm {

// How far a new VMM must be confined, given how far the last one of the same VM, or of its parent, was.
// "strict" stays with a VM and its forks. A VM that wakes gets no less than it had, because whatever wakes it
// has not asked to change it.
vmm::Isolation required_isolation(const vmm::Isolation& earlier, const LaunchPlan& plan);

}  // namespace aenv::vm
