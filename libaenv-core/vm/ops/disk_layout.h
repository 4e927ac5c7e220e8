#pragma once

// Which disks go in a machine's slots. A disk's slot is its place in the checkpoint's list.

#include "image/kernel/kernel.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Throws kUsage unless the disks that the spec asks for can be added to the checkpoint's.
void check_disks(const store::Store& store, const VmSpec& spec, uint32_t vm_count,
                 const Checkpoint& checkpoint);
// How many more disks of role kCopy the checkpoint's machine takes, without using a slot that is for drives.
size_t count_free_copy_slots(const Checkpoint& checkpoint);
// Warns if a snapshot whose root disk is taken alone, for a drive or a volume, has files of --copy on other
// disks.
void warn_of_copies_left(const store::Record& record, Progress& progress);
// Gives a checkpoint that is about to boot the disk with its kernel's modules, if the kernel has one.
void attach_modules(store::Workspace& workspace, const kernel::Kernel& kernel, Checkpoint& checkpoint);

}  // namespace aenv::vm
