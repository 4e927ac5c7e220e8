#pragma once

#include "vmm/qemu/qmp.h"

namespace aenv::vmm {

// An emulated guest has one timer, whose rate Linux measures early in a boot, over a tenth of a second. If
// the host delays QEMU just then, Linux either measures a wrong rate or disables the timer, after which no
// sleeping process ever wakes. This function watches a boot until the measurement is done, and restarts the
// boot if it went wrong.
void ensure_timer_calibrated(Qmp& qmp, Deadline deadline);

}  // namespace aenv::vmm
