#pragma once

#include <functional>

#include "vm/model/record.h"

namespace aenv::vm {

// Fetches one block of each remote layer that is not fully cached, and throws kRetry if a fetch fails. This
// is checked before a resume, because the paused state is gone once the guest runs, and a guest that waits
// for a remote layer's source cannot be paused again.
void check_sources_for_resume(const store::Store& store, const VmRecord& record);

// Runs `start`, which brings up a guest in this supervisor. If the guest waits for a source for as long as
// the setting fetch-timeout, its exports are withdrawn, which ends the start. This function then throws
// kRetry, naming the source. It does the same if the start fails in any other way after the guest has waited.
void guard_start(const store::Store& store, const VmRecord& record, const std::function<void()>& start);

}  // namespace aenv::vm
