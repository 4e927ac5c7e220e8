#pragma once

#include "vm/model/checkpoint.h"

// Keeping stacks shallow. Only layers that snapshots made are merged: an image's layers stay shared with
// other images.
namespace aenv::vm {

constexpr size_t kMaxSnapshotLayers = 32;

// The prefix of `created_by` in every layer that a snapshot made.
constexpr std::string_view kSnapshotLayerMark = "snapshot of VM ";

// How many snapshot layers are at the top of a chain.
size_t snapshot_layers(const Chain& chain);

// How many layers at the top to merge so that a chain is no longer too deep, or 0. The merge also takes in
// each lower layer that is small compared with the layers above it, so that over time each byte is copied
// only a few times.
size_t layers_to_merge_for_depth(const Chain& chain);

// How many layers at the top to merge when a VM pauses, whatever the depth, or 0. A VM that pauses again and
// again would otherwise pile up layers that nothing else shares, and whose data newer layers have largely
// overwritten.
size_t layers_to_merge_on_pause(const Chain& chain);

// How many layers at the top of a volume to merge, or 0. Nobody needs a volume's earlier versions, so this
// takes all snapshot layers that are small compared with those above them.
size_t layers_to_merge_in_volume(const Chain& chain);

// Replaces the top `count` layers with one new layer.
Chain merge_top(Chain chain, size_t count, const LayerPlace& place, Progress& progress = no_progress());

}  // namespace aenv::vm
