#include "vm/ops/snapshot.h"

#include "base/json.h"
#include "base/timeline.h"
#include "vm/ops/compaction.h"
#include "vm/ops/lifecycle.h"

namespace aenv::vm {
namespace {

// Of a capture, which marks just those layers as shared.
uint64_t unpublished_bytes(const Chain& chain) {
  uint64_t total = 0;
  for (const SealedLayer& layer : chain) total += layer.shared ? layer.size_bytes : 0;
  return total;
}

// So that the VM's next snapshot has this one as its parent, and need not hash the same layers again.
void tell_vm(const store::Store& store, const VmId& id, const Checkpoint& published) {
  Json unused;
  auto held =
      ask_or_hold(store, id, {{"do", "published"}, {"checkpoint", published}}, LockMode::kExclusive, unused);
  if (!held) return;
  const VmFolder folder(store, id);
  adopt_digests(held->record.checkpoint, published);
  folder.write(held->record, Durability::kPowerCut);
  folder.layers().remove_all_but(held->record.checkpoint);
}

// If it is to be published, some of its new layers may come with their digests beside their files.
Capture capture_for(store::Workspace& workspace, const VmId& id, bool sync_guest, bool to_publish) {
  const store::Store& store = workspace.store();
  const Json request{{"do", "capture"},
                     {"workspace", workspace.folder().filename().native()},
                     {"sync", sync_guest},
                     {"publish", to_publish}};
  Json result;
  Capture capture;
  if (const auto held = ask_or_hold(store, id, request, LockMode::kShared, result)) {
    capture.checkpoint = held->record.checkpoint;
    capture.checkpoint.for_each_layer([](SealedLayer& layer) { layer.shared = !layer.digest; });
    LayerPlace(store, workspace.folder()).link_from(VmFolder(store, id).layers(), capture.checkpoint);
  } else {
    decoding("the supervisor's reply", [&] {
      result.at("checkpoint").get_to(capture.checkpoint);
      result.at("pause_ms").get_to(capture.pause_ms);
      steps_done(result["steps"]);
    });
  }
  lease(workspace, capture.checkpoint);
  decoding("the supervisor's reply", [&] {
    capture.checkpoint.for_each_layer([&](SealedLayer& layer) {
      if (result["digests"].contains(layer.file)) layer.digest = result["digests"][layer.file].get<Digest>();
    });
  });
  return capture;
}

}  // namespace

Capture capture_vm(store::Workspace& workspace, const VmId& id, bool sync_guest) {
  return capture_for(workspace, id, sync_guest, false);
}

Snapshot create_snapshot(const store::Store& store, const VmId& id, const SnapshotOptions& options,
                         Progress& progress) {
  if (options.name) store::check_name(*options.name);
  store::Workspace workspace(store);
  progress.begin("capturing", 0, Progress::Unit::kItems);
  const auto network = load_vm(store, id).network;
  Capture capture = capture_for(workspace, id, options.sync_guest, true);
  Checkpoint& checkpoint = capture.checkpoint;
  add_limit(checkpoint, network.policy);
  if (options.passes_limit_on) add_limit(checkpoint, network.limit);
  Snapshot snapshot{.pause_ms = capture.pause_ms, .memory_bytes = unpublished_bytes(checkpoint.memory)};
  for (const DiskState& disk : checkpoint.disks) snapshot.disk_bytes += unpublished_bytes(disk.layers);

  publish_layers(workspace, checkpoint, progress);
  const std::string vm = options.purpose ? fmt::format("{} for {}", id.text(), *options.purpose) : id.text();
  snapshot.id = workspace.publish_record(to_record(checkpoint, options.taken_of.value_or(vm)));
  if (options.name) store::set_name(store, *options.name, snapshot.id);
  step_done("syncing the record and its name");
  if (options.taken_of) return snapshot;
  checkpoint.parent = snapshot.id;
  try {
    tell_vm(store, id, checkpoint);
  } catch (const Error&) {
    // The snapshot stands, whatever has become of the VM since.
  }
  return snapshot;
}

store::RecordId squash_snapshot(const store::Store& store, const store::Entry& entry,
                                const std::optional<std::string>& name, Progress& progress) {
  if (!entry.record.guest) fail(ErrorKind::kNotFound, "{} is an image, not a snapshot", entry.id.short_hex());
  if (name) store::check_name(*name);
  store::Workspace workspace(store);
  Checkpoint checkpoint = Checkpoint::of(entry);
  lease(workspace, checkpoint);
  checkpoint.parent = entry.record.guest->parent;
  progress.begin("merging", 0, Progress::Unit::kBytes);
  const auto squash = [&](Chain& chain) {
    const size_t count = snapshot_layers(chain);
    if (count > 1) chain = merge_top(chain, count, LayerPlace(store, workspace.folder()), progress);
  };
  squash(checkpoint.memory);
  for (DiskState& disk : checkpoint.disks) squash(disk.layers);
  publish_layers(workspace, checkpoint, progress);
  const store::RecordId id = workspace.publish_record(to_record(checkpoint, entry.record.guest->vm));
  if (name) store::set_name(store, *name, id);
  return id;
}

}  // namespace aenv::vm
