#include "vmm/driver/accelerator.h"

#include <algorithm>

#include "vmm/arch/cpu.h"

namespace aenv::vmm {

const Accelerator* find_accelerator(std::string_view name) {
  const auto* const found = std::ranges::find(kAccelerators, name, &Accelerator::name);
  return found == kAccelerators.end() ? nullptr : *found;
}

std::vector<std::string> accelerator_names() {
  std::vector<std::string> names;
  for (const Accelerator* accelerator : kAccelerators) names.emplace_back(accelerator->name);
  return names;
}

const Accelerator& accelerator_of(const store::Machine& machine) {
  const Accelerator* found = find_accelerator(machine.accel);
  return found != nullptr ? *found : kKvm;
}

bool is_emulated(const store::Machine& machine) { return accelerator_of(machine).is_emulated; }

std::vector<std::string> cpu_features(const Accelerator& accelerator) {
  return accelerator.is_emulated ? arch::emulated_cpu_features() : arch::native_cpu_features();
}

}  // namespace aenv::vmm
