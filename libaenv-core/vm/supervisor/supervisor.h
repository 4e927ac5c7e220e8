#pragma once

#include "vm/model/record.h"

namespace aenv::vm {

// The descriptors that a supervisor is started with: a socket to the command that starts it, and the VM's
// lock.
enum { kStarterFd = 3, kVmLockFd = 4 };

// All of a supervisor's life. It takes a LaunchPlan from its starter, replies once the guest is up, and then
// serves the VM's sockets until the VM pauses or fails. Unless the starter then sends one more byte, the VM
// ends with it; after a resume, with the command that it is still tied to, if any.
//
// The requests on the control socket, one to a connection, by their field "do":
//
//   capture    cuts the guest, links the unpublished layers into `workspace`, and returns the checkpoint
//   cut-disks  seals the disks alone, and returns the checkpoint
//   published  that `checkpoint` has become a snapshot, and so the VM's parent
//   pause      with `asleep`, as if for being idle
//   lifetime   applies `change`
//   adopt      gives a member of a pool its identity, and makes the client its starter; false if it is taken
//   retire     removes a member of a pool, unless it is taken
//
// What goes wrong with nobody to tell is a warning to `log`.
void supervise(const store::Store& store, const VmId& id, Progress& log);

}  // namespace aenv::vm
