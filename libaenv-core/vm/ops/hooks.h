#pragma once

#include "base/progress.h"
#include "storage/store/settings.h"
#include "vm/model/record.h"

// An operator's programs, run as VMs come and go. aenv-hooks(5) has the contract.
namespace aenv::vm {

enum class HookEvent { kStart, kResume };

// For a VM that has just begun to run. Throws if a hook fails. Either way a stop is then owed.
void run_hooks(const store::Store& store, const store::Settings& settings, const VmId& id, HookEvent event);

// Runs the stop hooks if they are owed: those of the folder that the start or resume used. The caller holds
// the VM's lock, and its guest has ended. Failures are only warnings.
void run_stop_hooks(const store::Store& store, const VmRecord& record, std::string_view reason,
                    Progress& progress);

// For the copy of a VM in a copied state directory: the stop hooks are the original's to run.
void cancel_stop_hooks(const store::Store& store, const VmId& id);

// For a supervisor, which may be a shared process with no caller's environment: the one that its stop hooks
// get.
void set_hook_environment(Environment environment);

}  // namespace aenv::vm
