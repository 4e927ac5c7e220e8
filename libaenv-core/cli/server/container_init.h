#pragma once

#include "base/deadline.h"
#include "http/log.h"
#include "storage/store/store.h"

namespace aenv::cli {

// When a container's main command ends, the kernel kills every process in the container, VMs included. So a
// server that is that command splits in two here, and elsewhere this does nothing. Only the child returns, to
// serve. The parent passes on SIGTERM and SIGINT, and starts another child if that one crashes. When the
// child has exited, or has outlasted `stop_timeout` after a signal, the parent puts the container's VMs to
// sleep in the state directory and exits. The caller must have no other thread.
void guard_container(const store::Store& store, Milliseconds stop_timeout, http::Log& log);

}  // namespace aenv::cli
