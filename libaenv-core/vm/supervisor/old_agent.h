#pragma once

#include "guest/protocol/link.h"

// What the host does on behalf of the agent of release 9e763e8 (protocol version 1), which that release's
// snapshots still hold.
namespace aenv::vm {

// Gives a new VM a boot ID of its own, unless an agent of this protocol version has done so. This needs the
// image's sh, mkdir and mount. A guest that lacks them keeps the boot ID of its snapshot.
void ensure_own_boot_id(agent::Link& link, uint32_t protocol);

}  // namespace aenv::vm
