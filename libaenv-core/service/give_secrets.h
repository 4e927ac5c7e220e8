#pragma once

#include "base/secret.h"
#include "service/vm_service.h"

namespace aenv::service {

// Adds the secrets to a command that is about to run in a VM, and has the VM note their IDs for its snapshots
// and forks. Throws kUsage if the VM's agent is too old for secrets. Without secrets it does nothing.
void give_secrets(VmService& service, const vm::VmId& id, agent::Run& run, const Secrets& secrets);

}  // namespace aenv::service
