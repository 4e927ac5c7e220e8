#pragma once

#include <functional>

#include "storage/layer/blob.h"
#include "storage/layer/stack.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::inspect {

// A layer to look at. It is opened only on demand, since it may be damaged or missing.
struct InspectedLayer {
  Path path;
  Path index_path;                          // the index file, if the layer is an upper that has one
  std::optional<store::LayerRef> recorded;  // for a layer of an image or snapshot
  std::optional<store::RecordId> snapshot;  // the snapshot that sealed the layer, if it is still in the store
  std::vector<std::string> snapshot_names;
  bool unsealed = false;
  // Opens the layer's bytes as they are stored.
  std::function<std::shared_ptr<const layer::ByteSource>()> open;

  // A short name for display: the start of the digest, or else the path.
  [[nodiscard]] std::string label() const { return recorded ? recorded->digest.short_hex() : path.string(); }
  // Describes, for display, the build step or the snapshot that made the layer.
  [[nodiscard]] std::string created_by() const;
};

// The layers that a command inspects, bottom first.
using Subject = std::vector<InspectedLayer>;

// An upper's data file followed by its index file counts as one layer.
Subject subject_of_files(const std::vector<Path>& paths);
Subject subject_of_layers(const store::Store& store, const store::LayerList& layers);

// Fills in InspectedLayer::snapshot from the record with this ID and its ancestors.
void find_snapshots(const store::Store& store, store::RecordId id, Subject& subject);

layer::Stack open_stack(const Subject& subject);

// Returns a stack of the bottom `count` layers.
layer::Stack lower_part(const layer::Stack& stack, size_t count);
// Returns, for each layer, the coalesced ranges in which no higher layer hides its data.
std::vector<std::vector<layer::ByteRange>> shown_data(const layer::Stack& stack);

}  // namespace aenv::inspect
