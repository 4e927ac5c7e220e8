#pragma once

#include "base/progress.h"
#include "storage/store/store.h"

namespace aenv::lazy {

enum class Lifetime { kUntilIdle, kUntilStopped };

// Is the fetcher of a state directory, whose lock the caller holds. Returns when it is asked to stop, when
// `stop_fd` polls readable, or when the state directory has gone. Bad settings are thrown, after being given
// as the answer to those who were waiting.
void run_fetcher(const store::Store& store, UniqueFd listener, int stop_fd, Lifetime lifetime, Progress& log);

}  // namespace aenv::lazy
