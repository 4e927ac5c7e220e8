#pragma once

// A reset starts a stand-in, which is an ordinary new VM and may come from a pool. Only once the stand-in
// runs does its supervisor end the old guest and take its place, as supervisor/replacement.h describes. So a
// failure leaves the old VM as it was, and the stand-in is removed like any VM that nobody has kept.

#include "storage/store/settings.h"
#include "vm/ops/start.h"

namespace aenv::vm {

// Loads an image or snapshot, or throws kNotFound.
using LoadEntry = std::function<store::Entry(const store::RecordId&)>;

// Takes a VM in any state back to `source`, or to what it started from. It runs on return, with its ID, name,
// labels, lifetime, network policy, links and volumes, and with new clones of its services.
void reset_vm(const store::Store& store, const store::Settings& settings, const VmId& id,
              const std::optional<store::Entry>& source, const LoadEntry& load_entry, Progress& progress);

}  // namespace aenv::vm
