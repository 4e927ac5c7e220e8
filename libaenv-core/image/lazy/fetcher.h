#pragma once

#include "base/progress.h"
#include "storage/store/store.h"

namespace aenv::lazy {

enum class Lifetime { kUntilIdle, kUntilStopped };

// The main function of a state directory's fetcher. The caller holds the fetcher's lock. This returns when it
// is asked to stop, when `stop_fd` polls readable, or when the state directory has been removed. If the
// settings are bad, it sends that error to the waiting clients and then throws it.
void run_fetcher(const store::Store& store, UniqueFd listener, int stop_fd, Lifetime lifetime, Progress& log);

}  // namespace aenv::lazy
