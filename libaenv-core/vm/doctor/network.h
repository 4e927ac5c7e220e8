#pragma once

#include "vm/doctor/doctor.h"

namespace aenv::vm {

// Makes a VM's namespace on trial, but changes nothing on the host.
Finding examine_network(const store::Store& store, const store::Settings& settings);

}  // namespace aenv::vm
