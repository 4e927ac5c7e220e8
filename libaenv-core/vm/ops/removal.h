#pragma once

#include <set>

#include "base/lock.h"
#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Removes VMs in any state. A VM that is already gone is no error. A VM whose volume cannot be saved is
// killed, but not removed.
void remove_vms(const store::Store& store, const std::vector<VmId>& ids, Progress& progress = no_progress());

// Whether the VM was to be removed at a deadline that has passed, and has no supervisor to do it. Such a VM
// is removed by the next command that lists or uses it.
bool is_overdue(const VmRecord& record);
// Removes every overdue VM in the state directory. Returns the other VMs, as `list_vms` would.
std::vector<VmRecord> remove_overdue_vms(const store::Store& store, Progress& progress);
// When a process dies, the supervisors of the VMs that it had not kept remove them. This function removes the
// VMs that had no supervisor at that moment, because they had not started yet, had ended, or were paused.
void remove_abandoned_vms(const store::Store& store, Progress& progress);
// Removes the abandoned VMs among these.
void remove_abandoned_vms(const store::Store& store, const std::vector<VmId>& ids, Progress& progress);

// For a caller that needs a VM's name or volume. If the VM is overdue or abandoned, this removes it, or waits
// while its supervisor does. A failure is a warning.
void remove_if_unwanted(const store::Store& store, const VmId& id, Progress& progress);
// Calls remove_if_unwanted for each VM that uses one of these volumes.
void remove_unwanted_users(const store::Store& store, const std::set<std::string>& volumes,
                           Progress& progress);

// A VM that has no process and no export, with its lock.
struct EndedVm {
  VmRecord record;
  std::optional<FileLock> lock;
};
// Kills the VM's processes, and leaves its files. Returns nothing if the VM is gone.
std::optional<EndedVm> end_vm(const store::Store& store, const VmId& id,
                              LockMode mode = LockMode::kExclusive);
void remove_services(const store::Store& store, const VmRecord& owner, Progress& progress);

// The last steps of a removal, for a caller that holds the VM's lock and has ended its guest.
void finish_removal(const store::Store& store, const VmRecord& record, Progress& progress);

}  // namespace aenv::vm
