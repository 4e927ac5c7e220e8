#include "image/inspect/subject.h"

#include "base/text.h"
#include "storage/cache/stub.h"
#include "storage/layer/remote_layer.h"
#include "storage/layer/unsealed.h"
#include "storage/store/catalog.h"

namespace aenv::inspect {

std::string InspectedLayer::created_by() const {
  if (!snapshot) return recorded ? recorded->created_by : "";
  return fmt::format("snapshot {}{}{}", snapshot->short_hex(), snapshot_names.empty() ? "" : " ",
                     join(snapshot_names, ","));
}

Subject subject_of_files(const std::vector<Path>& paths) {
  Subject subject;
  for (const Path& path : paths) {
    const auto file = std::make_shared<const layer::FileSource>(path);
    if (!subject.empty() && !subject.back().unsealed && layer::is_upper_index(*file)) {
      InspectedLayer& data = subject.back();
      data.unsealed = true;
      data.index_path = path;
      data.open = [open = data.open, path] { return layer::view_as_sealed(open(), path); };
    } else if (layer::is_sparse_upper(*file)) {
      subject.push_back(
          {.path = path, .unsealed = true, .open = [file] { return layer::view_sparse_as_sealed(file); }});
    } else if (cache::is_stub(path)) {
      subject.push_back({.path = path, .open = [path] { return layer::open_stored(path); }});
    } else {
      subject.push_back({.path = path, .open = [file] { return file; }});
    }
  }
  layer::check_depth(subject.size());
  return subject;
}

Subject subject_of_layers(const store::Store& store, const store::LayerList& layers) {
  Subject subject;
  for (const store::LayerRef& recorded : layers) {
    const Path path = store.layer_path(recorded.digest);
    const auto open = [path, digest = recorded.digest] {
      if (!path_exists(path))
        fail(ErrorCode::kDamaged, "layer {} is missing from the store", digest.to_string());
      return layer::open_stored(path);
    };
    subject.push_back({.path = path, .recorded = recorded, .open = open});
  }
  return subject;
}

// A snapshot that changed nothing has its parent's top layer, so a layer is credited to the oldest snapshot
// that has it on top.
void find_snapshots(const store::Store& store, store::RecordId id, Subject& subject) {
  try {
    std::optional<store::Record> record = store::find_record(store, id);
    if (!record || !record->guest) return;
    store::NamesByRecord names = store::list_names(store);
    for (size_t depth = 0; record && record->guest && depth < layer::kMaxLayers; ++depth) {
      std::vector<const store::LayerList*> stacks{&record->disk, &record->guest->memory};
      for (const store::Drive& drive : record->guest->drives) stacks.push_back(&drive.layers);
      for (const store::LayerList* layers : stacks) {
        const size_t top = layers->size() - 1;
        if (top >= subject.size() || subject[top].recorded != layers->back()) continue;
        subject[top].snapshot = id;
        subject[top].snapshot_names = names[id];
      }
      id = record->guest->parent;
      record = store::find_record(store, id);
    }
  } catch (const Error& error) {
    // Damage elsewhere in the store must not keep anyone from looking at these layers.
    if (error.code() != ErrorCode::kDamaged) throw;
  }
}

layer::Stack open_stack(const Subject& subject) {
  std::vector<layer::Layer> layers;
  layers.reserve(subject.size());
  for (const InspectedLayer& inspected : subject)
    layers.push_back(layer::Layer::open(layer::Blob::open(inspected.open()).contents));
  return layer::Stack(std::move(layers));
}

layer::Stack lower_part(const layer::Stack& stack, size_t count) {
  return layer::Stack({stack.layers().data(), stack.layers().data() + count});
}

std::vector<std::vector<layer::ByteRange>> shown_data(const layer::Stack& stack) {
  std::vector<std::vector<layer::ByteRange>> shown(stack.layers().size());
  for (const layer::Extent& extent : stack.extents()) {
    if (!extent.zeroed) shown[extent.layer].push_back({extent.offset.bytes(), extent.length.bytes()});
  }
  for (auto& ranges : shown) ranges = layer::coalesce(std::move(ranges));
  return shown;
}

}  // namespace aenv::inspect
