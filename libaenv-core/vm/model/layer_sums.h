#pragma once

// Checking a VM's layers before they are used.
//
// A published layer is checked against its digest. An unpublished layer gets a CRC-32C when the VM pauses,
// which is computed while the layer is being synced and so costs the pause little. The sum is stored with the
// file's identity, so that only a file that has been written to or copied is read again. A layer without a
// sum, such as a running VM's, is checked only for its size.

#include "vm/model/checkpoint.h"

namespace aenv::vm {

// Gives each unpublished layer a sum, if it has none.
void add_sums(Checkpoint& checkpoint, const LayerPlace& place);

enum class Reread { kIfChanged, kAlways };

// What is wrong with the unpublished layer at `path`, if anything. Without `reread` only its size is checked.
// After reading the file, this notes its present identity in the layer's sum.
std::optional<std::string> find_fault(SealedLayer& layer, const Path& path, std::optional<Reread> reread);

// These throw kDamaged for a layer that is missing, unreadable or not what was written.
void verify_own_layer(SealedLayer& layer, const LayerPlace& place, Reread reread);
void verify_own_layers(const Chain& chain, const LayerPlace& place, Reread reread);
void verify_published_layers(const Chain& chain, const store::Store& store);

}  // namespace aenv::vm
