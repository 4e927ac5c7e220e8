#pragma once

#include "vmm/qemu/qmp.h"

namespace aenv::vmm {

// An emulated guest has one timer, whose rate Linux measures early in a boot, over a tenth of a second. If
// the host holds QEMU up just then the rate is wrong, or the timer is given up and nothing that sleeps ever
// wakes. This watches a boot until that point, and begins it again if need be.
void ensure_timer_calibrated(Qmp& qmp, Deadline deadline);

}  // namespace aenv::vmm
