#pragma once

#include "base/file.h"

namespace aenv::vmm {

// Connects to the guest's agent through the Unix socket of Firecracker's vsock device, and returns once the
// agent has answered on that connection. It tries again while the guest boots, and when a connection is lost
// in the reset that follows a snapshot. The first try waits for `attempt_timeout`, and each later one twice
// as long.
//
// The Error is kNoAnswer if the deadline passes, and kDisconnected if Firecracker has gone.
UniqueFd connect_vsock_agent(const Path& socket, Milliseconds attempt_timeout, Deadline deadline);

}  // namespace aenv::vmm
