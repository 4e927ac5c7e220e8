#pragma once

#include "vm/model/launch_plan.h"

namespace aenv::vm {

// Returns the isolation that a new VMM must have, given the `earlier` isolation of the VMM that last ran this
// VM or its parent. Once a VM's confinement is "strict", it stays so for the VM and its forks. A VM that
// wakes from sleep gets no less isolation than it had, because the client that wakes it has not asked for a
// change.
vmm::Isolation required_isolation(const vmm::Isolation& earlier, const LaunchPlan& plan);

}  // namespace aenv::vm
