#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

// The last step of a reset, for the stand-in's supervisor. It ends the VM that the record `replaces`, and
// exchanges the two folders, so that at every instant the ID means one VM or the other. The supervisor does
// this, and not the command, so that an interrupt cannot stop it halfway.
//
// The VMM and the block daemon know the stand-in's files by their first path, so a symbolic link is left
// there until the VM is removed or reset again.
//
// Whatever can fail is done before the old guest is ended. On return, `folder` and `record` have the old ID.
void take_place(VmFolder& folder, VmRecord& record, Progress& log);

}  // namespace aenv::vm
