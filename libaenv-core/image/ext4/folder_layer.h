#pragma once

#include "guest/archive/sync_plan.h"
#include "storage/layer/writer.h"

// An ext4 that holds a copy of a folder of the host.
namespace aenv::image {

// The size of the disk for a folder. It leaves a guest as much room as an image's disk does, or more.
uint64_t folder_disk_bytes(const guest::Listing& listing);

// Writes the changes that `plan` makes to the filesystem on `below`, or to a new one of `size_bytes` if
// `below` has no layers. Content is read from `top`, and a file that has changed since it was listed is
// kRetry. Everything belongs to `owner`. There is no lost+found, which would show in the guest's folder.
void write_folder_layer(const Path& top, const guest::SyncPlan& plan, guest::Owner owner,
                        const layer::Stack& below, uint64_t size_bytes, layer::LayerWriter& writer,
                        const Path& scratch_folder);

}  // namespace aenv::image
