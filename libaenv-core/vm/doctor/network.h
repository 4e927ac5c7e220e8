#pragma once

#include "vm/doctor/doctor.h"

namespace aenv::vm {

// Tests whether a VM could have a network, by making a temporary network namespace. The host's own network is
// not changed.
Finding examine_network(const store::Store& store, const store::Settings& settings);

}  // namespace aenv::vm
