#include "vm/supervisor/isolation.h"

namespace aenv::vm {

vmm::Isolation required_isolation(const vmm::Isolation& earlier, const LaunchPlan& plan) {
  if (!plan.waking)
    return {earlier.strictness == vmm::Strictness::kStrict ? earlier.strictness : plan.strictness, {}};
  vmm::Isolation required = earlier.at_least(plan.strictness);
  // Resource limits are not required on waking. Whether a user can make a cgroup differs from one login to
  // the next, and a cgroup does not keep a guest from escaping.
  required.safeguards.erase(vmm::Safeguard::kResourceLimits);
  return required;
}

}  // namespace aenv::vm
