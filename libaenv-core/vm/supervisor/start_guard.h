#pragma once

#include <functional>

#include "vm/model/record.h"

namespace aenv::vm {

// A resume uses up the paused state, and a guest that waits for a remote layer's source cannot be paused
// again. So this fetches a block of each remote layer that the cache does not hold whole, and throws kRetry
// if one cannot be had.
void check_sources_for_resume(const store::Store& store, const VmRecord& record);

// Runs `start`, which brings up a guest in this supervisor. If the guest waits for a source for as long as
// the setting fetch-timeout, its exports are withdrawn, which ends the start. That, or any other failure
// after such a wait, is kRetry and names the source.
void guard_start(const store::Store& store, const VmRecord& record, const std::function<void()>& start);

}  // namespace aenv::vm
