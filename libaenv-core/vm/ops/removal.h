#pragma once

#include <set>

#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

// In any state. Those that are already gone are no error. One whose volume cannot be saved stays, ended.
void remove_vms(const store::Store& store, const std::vector<VmId>& ids, Progress& progress = no_progress());

// A VM with no process cannot remove itself at its deadline, so whoever comes across it does.
bool is_overdue(const VmRecord& record);
// Does that for the whole state directory. Returns the other VMs, as `list_vms` would.
std::vector<VmRecord> remove_overdue_vms(const store::Store& store, Progress& progress);
// When a process dies, the supervisors of the VMs that it had not kept remove them. This removes those that
// had no supervisor just then: not yet, no longer, or not while paused.
void remove_abandoned_vms(const store::Store& store, Progress& progress);
// The same, looking only at these VMs.
void remove_abandoned_vms(const store::Store& store, const std::vector<VmId>& ids, Progress& progress);

// For one who needs a VM's name or volume. If the VM is overdue or abandoned, this removes it, or waits while
// its supervisor does. A failure is a warning.
void remove_if_unwanted(const store::Store& store, const VmId& id, Progress& progress);
// The same for the users of these volumes.
void remove_unwanted_users(const store::Store& store, const std::set<std::string>& volumes,
                           Progress& progress);

// The last steps, for a caller that holds the VM's lock and has ended its guest.
void finish_removal(const store::Store& store, const VmRecord& record, Progress& progress);

}  // namespace aenv::vm
