#pragma once

#include "base/progress.h"
#include "storage/store/settings.h"
#include "vm/model/record.h"

// An operator's programs, run as VMs come and go. aenv-hooks(5) has the contract.
namespace aenv::vm {

enum class HookEvent { kStart, kResume };

// Runs the start or resume hooks of a VM that has just begun to run. Throws if a hook fails. Either way the
// VM's stop hooks are pending from then on.
void run_hooks(const store::Store& store, const store::Settings& settings, const VmId& id, HookEvent event);

// Runs the stop hooks if they are pending: those of the folder that the start or resume used. The caller
// holds the VM's lock, and its guest has ended. Failures are only warnings.
void run_stop_hooks(const store::Store& store, const VmRecord& record, std::string_view reason,
                    Progress& progress);

// Forgets the pending stop hooks of a VM in a copied state directory, since the original VM will run them.
void cancel_stop_hooks(const store::Store& store, const VmId& id);

// Sets the environment that this process's stop hooks get. A supervisor needs this, since it may have been
// started without the environment of the command that started the VM.
void set_hook_environment(Environment environment);

}  // namespace aenv::vm
