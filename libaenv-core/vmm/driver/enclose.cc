#include "vmm/driver/enclose.h"

#include "vmm/driver/accelerator.h"

namespace aenv::vmm {

Enclosure make_enclosure(const Launch& launch) {
  const store::Machine& machine = launch.machine;
  return {launch.folder,
          {.cpus = machine.cpus, .memory_bytes = machine.memory_bytes, .needs_kvm = !is_emulated(machine)},
          {launch.strictness, launch.required_safeguards}};
}

void expose_memory(Enclosure& enclosure, const std::string& name, const Restore& restore) {
  restore.memory_is_plain_file ? enclosure.expose_shared(name, restore.memory)
                               : enclosure.expose(name, restore.memory, Access::kRead);
}

}  // namespace aenv::vmm
