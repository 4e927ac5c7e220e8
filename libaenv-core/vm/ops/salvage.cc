#include "vm/ops/salvage.h"

#include <mutex>

#include "base/units.h"
#include "storage/block/client.h"
#include "storage/block/upper_folder.h"
#include "storage/cache/stub.h"
#include "vm/ops/compaction.h"

namespace aenv::vm {
namespace {

bool is_same_file(const Path& first, const Path& second) {
  std::error_code ignored;
  return std::filesystem::equivalent(first, second, ignored);
}

// The upper's folder has its own hard links to every layer, so it is complete even if the VM's record is not.
// The layers that the record lists, `known`, serve only to avoid hashing a published layer again, and to say
// where each layer came from.
SealedLayer take_layer(const Path& file, const Chain& known, const LayerPlace& theirs, const LayerPlace& ours,
                       const std::string& created_by) {
  const auto stub = cache::read_stub(file);
  const auto same = std::ranges::find_if(known, [&](const SealedLayer& layer) {
    return stub ? layer.digest == stub->layer : is_same_file(theirs.path_of(layer), file);
  });
  if (same != known.end() && same->digest) return *same;
  if (stub) return {.digest = stub->layer, .size_bytes = stub->layer_size_bytes};
  SealedLayer layer = ours.new_layer(same == known.end() ? created_by : same->created_by);
  link_or_copy(file, ours.path_of(layer));
  layer.size_bytes = size_of(file);
  return layer;
}

void read_upper(const store::Workspace& workspace, const VmRecord& record, size_t slot, DiskState& disk) {
  const VmFolder folder(workspace.store(), record.id);
  const LayerPlace place(workspace.store(), workspace.folder());
  const std::string created_by =
      fmt::format("{}{} as it ended, taken at {}", kSnapshotLayerMark, record.label(), timestamp_now());
  // `release` drops every export that this process holds, so the mutex prevents one thread from dropping the
  // export that another is still reading.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const block::Client client(workspace.store());
  const ProcessId self = ProcessId::self();
  // The daemon may not yet have noticed that the supervisor has ended.
  if (record.supervisor) client.release(*record.supervisor);
  const std::string id = client.add({.upper_folder = folder.upper(slot), .holder = self}).id;
  const ScopeExit release([&] { client.release(self); });
  client.restack(id, place.path_of(place.new_layer(created_by)));
  // Flush, so that a power cut cannot undo the restack in the upper's folder after its layer is published.
  client.flush(id);
  const block::ExportInfo info = client.stat(id);
  Chain layers;
  for (const Path& file : info.layers)
    layers.push_back(take_layer(file, disk.layers, folder.layers(), place, created_by));
  disk.layers = std::move(layers);
  disk.size_bytes = info.size_bytes;
}

}  // namespace

DiskState salvage_disk(store::Workspace& workspace, const VmRecord& record, size_t slot) {
  const VmFolder folder(workspace.store(), record.id);
  const bool recorded = slot < record.checkpoint.disks.size();
  Checkpoint part{.disks = {recorded ? record.checkpoint.disks[slot] : DiskState()}};
  if (record.state != VmState::kPaused && block::UpperFolder::base_layers(folder.upper(slot))) {
    read_upper(workspace, record, slot, part.disks.front());
  } else if (recorded) {
    LayerPlace(workspace.store(), workspace.folder()).link_from(folder.layers(), part);
  } else {
    fail(ErrorCode::kDamaged, "VM {} had flushed nothing to its disk, and its record is damaged",
         record.label());
  }
  lease(workspace, part);
  return part.disks.front();
}

}  // namespace aenv::vm
