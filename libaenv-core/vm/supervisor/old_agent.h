#pragma once

#include "guest/protocol/link.h"

// What the host does for a guest whose snapshot holds an agent that is too old to do it.
namespace aenv::vm {

// Gives a new VM a boot ID of its own, unless an agent of this protocol version has done so. This takes the
// image's sh, mkdir and mount. A guest that lacks them keeps the boot ID of its snapshot.
void ensure_own_boot_id(agent::Link& link, uint32_t protocol);

}  // namespace aenv::vm
