#pragma once

#include "sandbox/doctor.h"

namespace aenv::sandbox {

// Makes a VM's namespace on trial, but changes nothing on the host.
Finding examine_network(const store::Store& store, const store::Settings& settings);

}  // namespace aenv::sandbox
