#include "vm/ops/compaction.h"

#include <algorithm>

#include "base/error.h"
#include "storage/layer/merge.h"
#include "vm/ops/integrity.h"
#include "vm/ops/layer_space.h"

namespace aenv::vm {
namespace {

// Takes at least `min` layers from the top, then more while the next is at most twice their sum, up to `max`.
size_t extend_by_size(const Chain& chain, size_t min, size_t max) {
  size_t count = 0;
  uint64_t sum = 0;
  for (auto layer = chain.rbegin(); count < max && (count < min || layer->size_bytes <= 2 * sum); ++layer) {
    sum += layer->size_bytes;
    ++count;
  }
  return count < 2 ? 0 : count;
}

template <typename Predicate>
size_t count_at_top(const Chain& chain, Predicate&& wanted) {
  return static_cast<size_t>(std::find_if_not(chain.rbegin(), chain.rend(), wanted) - chain.rbegin());
}

}  // namespace

size_t snapshot_layers(const Chain& chain) {
  return count_at_top(
      chain, [](const SealedLayer& layer) { return layer.created_by.starts_with(kSnapshotLayerMark); });
}

size_t layers_to_merge_for_depth(const Chain& chain) {
  const size_t ours = snapshot_layers(chain);
  if (ours <= kMaxSnapshotLayers && chain.size() < layer::kMaxLayers) return 0;
  return extend_by_size(chain, ours - std::min(ours / 2, kMaxSnapshotLayers / 2), ours);
}

size_t layers_to_merge_on_pause(const Chain& chain) {
  const size_t unshared =
      count_at_top(chain, [&](const SealedLayer& layer) { return !layer.digest && !layer.shared; });
  return extend_by_size(chain, 1, unshared);
}

size_t layers_to_merge_in_volume(const Chain& chain) {
  return extend_by_size(chain, 1, snapshot_layers(chain));
}

Chain merge_top(Chain chain, size_t count, const LayerPlace& place, Progress& progress) {
  const Chain top(chain.end() - static_cast<ptrdiff_t>(count), chain.end());
  verify_own_layers(top, place, Reread::kAlways);
  verify_published_layers(top, place.store());
  SealedLayer merged = place.new_layer(top.back().created_by);
  const Path path = place.path_of(merged);
  const UniqueFd file = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
  ScopeExit discard([&] { remove_tree(path); });
  LayerSpaceLimit space(place.store(), file.get());
  layer::merge(layer::Stack::open(place.paths_of(top)), file.get(), "a merged layer", progress,
               [&](ByteView bytes) { space.take(bytes.size()); });
  discard.dismiss();
  merged.size_bytes = size_of(file.get(), path.native());
  chain.resize(chain.size() - count);
  chain.push_back(std::move(merged));
  return chain;
}

}  // namespace aenv::vm
