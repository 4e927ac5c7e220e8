#pragma once

#include "storage/block/launch.h"

// The keeper is the daemon's stand-in: a small child that holds the inheritance open, and becomes the daemon
// if that dies.
namespace aenv::block {

Child start_keeper(const Inheritance& inheritance);

// The keeper's own life. It throws when daemons keep dying as soon as they start, and returns if the daemon
// has died and its program cannot be run: the caller must then be the daemon itself.
void run_keeper(Inheritance& inheritance);

}  // namespace aenv::block
