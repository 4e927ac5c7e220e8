#include "vm/ops/secret_scrub.h"

#include <algorithm>

#include "base/secret.h"
#include "vm/ops/disk_blanking.h"
#include "vm/ops/integrity.h"
#include "vm/ops/layer_space.h"

namespace aenv::vm {
namespace {

// A snapshot's layer is described as "snapshot of VM NAME at TIME". This returns all but the time.
std::string_view writer_of(const SealedLayer& layer) {
  return std::string_view(layer.created_by).substr(0, layer.created_by.rfind(" at "));
}

// Returns the position of the lowest layer to blank, or the number of layers. The VM's own layers are all
// blanked. Two other kinds are new to the store too, and are blanked if they have a value whole: those of the
// VM that it was forked from, and a copied folder, which may contain the secret's file.
size_t first_layer_to_blank(const DiskState& disk, std::string_view this_vm, const LayerPlace& place,
                            const std::vector<std::string>& values) {
  const auto needs_blanking = [&](const SealedLayer& layer) {
    if (writer_of(layer) == this_vm) return true;
    if (layer.digest && disk.role != store::DiskRole::kCopy) return false;
    return std::ranges::any_of(
        values, [&](const std::string& value) { return holds_secret(place.path_of(layer), {value}); });
  };
  return static_cast<size_t>(std::ranges::find_if(disk.layers, needs_blanking) - disk.layers.begin());
}

}  // namespace

void blank_secrets(store::Workspace& workspace, Checkpoint& checkpoint,
                   const std::vector<std::string>& values, Progress& progress) {
  const LayerPlace place(workspace.store(), workspace.folder());
  const DiskBlanker blanker(values);
  for (DiskState& disk : checkpoint.disks) {
    // A layer that the capture has hashed is not in the store yet, so it has to be read from its file.
    for (SealedLayer& layer : disk.layers) {
      if (layer.shared) layer.digest.reset();
    }
    const size_t first = first_layer_to_blank(disk, writer_of(checkpoint.device_state.at(0)), place, values);
    if (first == disk.layers.size()) continue;
    const Chain replaced(disk.layers.begin() + static_cast<ptrdiff_t>(first), disk.layers.end());
    verify_own_layers(replaced, place, Reread::kAlways);
    verify_published_layers(replaced, place.store());

    const layer::Stack stack = layer::Stack::open(place.paths_of(disk.layers));
    SealedLayer blanked = place.new_layer(replaced.back().created_by);
    const UniqueFd file = open_file(place.path_of(blanked), O_WRONLY | O_CREAT | O_EXCL);
    LayerSpaceLimit space(place.store(), file.get());
    layer::LayerWriter writer(file.get(), "a layer without secrets",
                              {.virtual_size_bytes = stack.size_bytes(),
                               .parent_uuid = stack.layers()[first].header().parent_uuid,
                               .on_bytes = [&](ByteView bytes) { space.take(bytes.size()); }});
    with_context("blanking secrets on the disk at " + disk.mount_path,
                 [&] { blanker.rewrite(stack, first, writer, progress); });
    writer.seal();
    blanked.size_bytes = writer.file_bytes();
    disk.layers.resize(first);
    disk.layers.push_back(std::move(blanked));
  }
}

}  // namespace aenv::vm
