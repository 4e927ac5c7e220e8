#pragma once

#include "storage/block/launch.h"

// The keeper is a small child process of the daemon. It keeps the descriptors of the Inheritance (launch.h)
// open, and becomes the daemon if the daemon dies.
namespace aenv::block {

Child start_keeper(const Inheritance& inheritance);

// The keeper's main function. It waits for the daemon to die, and then executes the daemon's program. It
// throws if daemons keep dying as soon as they start. It returns if the program cannot be run, and the caller
// must then run the daemon in this process.
void run_keeper(Inheritance& inheritance);

}  // namespace aenv::block
