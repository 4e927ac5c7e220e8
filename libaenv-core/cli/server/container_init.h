#pragma once

#include "base/deadline.h"
#include "http/log.h"
#include "storage/store/store.h"

namespace aenv::cli {

// When a container's main command ends, the kernel kills every process in the container, VMs included. This
// function saves the VMs from that. It does nothing unless the server is a container's main command.
//
// It forks, and only the child returns, to run the server. The parent forwards SIGTERM and SIGINT, and starts
// another child if the child crashes. When the child has exited, or has been killed for outlasting
// `stop_timeout` after a signal, the parent pauses the container's VMs into the state directory and exits.
// The caller must have no other thread.
void guard_container(const store::Store& store, Milliseconds stop_timeout, http::Log& log);

}  // namespace aenv::cli
