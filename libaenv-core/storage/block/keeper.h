#pragma once

#include "storage/block/launch.h"

// The keeper is the daemon's stand-in: a small child that holds the inheritance open, and becomes the daemon
// if that dies.
namespace aenv::block {

Child start_keeper(const Inheritance& inheritance);

// The keeper's main function. It waits for the daemon to die, and then executes the daemon's program. It
// throws if daemons keep dying as soon as they start. It returns if the program cannot be run, and the caller
// must then be the daemon itself.
void run_keeper(Inheritance& inheritance);

}  // namespace aenv::block
