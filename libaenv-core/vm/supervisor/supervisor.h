#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// Runs a supervisor: the process that holds a running VM's lock, and is the parent of its VMM.
//
// It takes a LaunchPlan from the command that started it, and replies once the guest is up. It then answers
// the requests of vm/model/messages.h until the VM pauses, fails or is removed. The starter keeps a new VM by
// sending one more byte. If the starter's socket closes without that, the supervisor removes the VM. After a
// resume it watches the VM's owner lock instead, if the VM still has one.
//
// A failure that no caller waits for is a warning to `log`.
void supervise(const store::Store& store, const VmId& id, Progress& log);

}  // namespace aenv::vm
