#pragma once

#include "base/progress.h"
#include "storage/block/launch.h"

namespace aenv::block {

// Runs the block daemon until it is stopped, becomes idle, or finds its state directory gone. Call this
// before any thread is started: it takes over the process's signals, and may replace or end the process.
// `log` must last until the process ends.
void run_daemon(Inheritance inheritance, Progress& log);

}  // namespace aenv::block
