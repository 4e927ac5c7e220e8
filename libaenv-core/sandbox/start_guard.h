#pragma once

#include <functional>

#include "sandbox/vm_record.h"

namespace aenv::sandbox {

// Runs `start`, which brings up a guest in this supervisor. If the guest waits for a source for as long as
// the setting fetch-timeout, its exports are withdrawn, which ends the start. That, or any other failure
// after such a wait, is kRetry and names the source.
void guard_start(const store::Store& store, const VmRecord& record, const std::function<void()>& start);

}  // namespace aenv::sandbox
