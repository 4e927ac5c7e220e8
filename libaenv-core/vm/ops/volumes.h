#pragma once

#include "base/progress.h"
#include "storage/store/volume.h"

// Copying and removing volumes, which VMs may be using.
namespace aenv::vm {

// Copies a volume. The copy shares every layer with the source, and includes what a VM that is writing the
// source has written so far.
void clone_volume(const store::Store& store, const std::string& source, const std::string& name,
                  const store::Labels& labels, Progress& progress);

// Throws if VMs use the volume.
void check_volume_unused(const store::Store& store, const std::string& name);
// With `even_in_use`, the volume is removed although VMs use it, and they go on with their own versions of
// it.
void remove_volume(const store::Store& store, const std::string& name, bool even_in_use);

}  // namespace aenv::vm
