#pragma once

#include "base/progress.h"
#include "storage/store/volume.h"

// Copying and removing volumes, which VMs may be using.
namespace aenv::vm {

// The copy shares every layer. It has what a writer has written so far.
void clone_volume(const store::Store& store, const std::string& source, const std::string& name,
                  const store::Labels& labels, Progress& progress);

// Throws if VMs use the volume.
void check_volume_unused(const store::Store& store, const std::string& name);
// With `even_in_use`, its VMs go on with their own versions of it.
void remove_volume(const store::Store& store, const std::string& name, bool even_in_use);

}  // namespace aenv::vm
