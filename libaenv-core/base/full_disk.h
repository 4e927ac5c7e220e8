#pragma once

namespace aenv {

// From now on, an error about a full disk tells the user to free space in the VM and not on the host. The
// guest agent calls this before it starts anything.
void blame_full_disks_on_guest();

}  // namespace aenv
