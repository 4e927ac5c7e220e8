#include "vm/ops/snapshot.h"

#include "base/timeline.h"
#include "vm/ops/compaction.h"
#include "vm/ops/copy_disk.h"
#include "vm/ops/secret_scrub.h"
#include "vm/ops/supervisor_client.h"

namespace aenv::vm {
namespace {

// The size of a capture's unpublished layers, which are just the ones that it marks as shared.
uint64_t unpublished_bytes(const Chain& chain) {
  uint64_t total = 0;
  for (const SealedLayer& layer : chain) total += layer.shared ? layer.size_bytes : 0;
  return total;
}

// Tells the VM of its new snapshot, so that its next snapshot has this one as its parent, and need not hash
// the same layers again.
void tell_vm(const store::Store& store, const VmId& id, const Checkpoint& published) {
  auto held = ask_or_lock(store, id, NotePublished{published}, LockMode::kExclusive).held;
  if (!held) return;
  const VmFolder folder(store, id);
  adopt_digests(held->record.checkpoint, published);
  folder.write(held->record, Durability::kPowerCut);
  folder.layers().remove_all_but(held->record.checkpoint);
}

// With `will_publish`, a new layer that the supervisor has hashed already comes with both its file and its
// digest.
CaptureReply capture_for(store::Workspace& workspace, const VmId& id, bool sync_guest, bool will_publish) {
  const store::Store& store = workspace.store();
  const Capture request{workspace.folder().filename(), sync_guest, will_publish};
  auto outcome = ask_or_lock(store, id, request, LockMode::kShared);
  CaptureReply& capture = outcome.reply;
  if (outcome.held) {
    capture.checkpoint = outcome.held->record.checkpoint;
    capture.checkpoint.for_each_layer([](SealedLayer& layer) { layer.shared = !layer.digest; });
    LayerPlace(store, workspace.folder()).link_from(VmFolder(store, id).layers(), capture.checkpoint);
  }
  steps_done(capture.steps);
  lease(workspace, capture.checkpoint);
  capture.checkpoint.for_each_layer([&](SealedLayer& layer) {
    if (capture.digests.contains(layer.file)) layer.digest = capture.digests.at(layer.file);
  });
  return std::move(capture);
}

// Captures the VM's services, after the VM itself, so that they hold whatever it has seen them confirm.
std::map<std::string, Checkpoint> capture_services(store::Workspace& workspace, const VmRecord& owner,
                                                   const SnapshotOptions& options, Progress& progress) {
  std::map<std::string, Checkpoint> captured;
  for (const auto& [name, id] : services_of(owner)) {
    const auto service = VmFolder(workspace.store(), id).observe();
    if (!service || has_ended(*service)) {
      progress.warn(fmt::format("the service {} has ended, so the snapshot lacks it", name));
      continue;
    }
    Checkpoint& checkpoint = captured[name] = with_context("service " + name, [&] {
      return capture_for(workspace, service->id, options.sync_guest, true).checkpoint;
    });
    add_limit(checkpoint, service->network.policy);
    if (options.passes_limit_on) add_limit(checkpoint, service->network.limit);
  }
  return captured;
}

}  // namespace

Checkpoint capture_vm(store::Workspace& workspace, const VmId& id, bool sync_guest) {
  return capture_for(workspace, id, sync_guest, false).checkpoint;
}

Snapshot create_snapshot(store::Workspace& workspace, const VmId& id, const SnapshotOptions& options,
                         Progress& progress) {
  const store::Store& store = workspace.store();
  progress.begin("capturing", 0, Progress::Unit::kItems);
  const VmRecord owner = load_vm(store, id);
  const NetworkChoice& network = owner.network;
  CaptureReply capture = capture_for(workspace, id, options.sync_guest, true);
  Checkpoint& checkpoint = capture.checkpoint;
  std::map<std::string, Checkpoint> services = capture_services(workspace, owner, options, progress);
  add_limit(checkpoint, network.policy);
  if (options.passes_limit_on) add_limit(checkpoint, network.limit);
  if (options.recipe) checkpoint.recipe = options.recipe;
  if (!options.secret_values.empty()) blank_secrets(workspace, checkpoint, options.secret_values, progress);
  Snapshot snapshot{.pause_ms = capture.pause_ms, .memory_bytes = unpublished_bytes(checkpoint.memory)};
  for (const DiskState& disk : checkpoint.disks) snapshot.disk_bytes += unpublished_bytes(disk.layers);

  merge_copy_layers(checkpoint, LayerPlace(store, workspace.folder()), progress);
  publish_layers(workspace, checkpoint, progress);
  const std::string vm = options.purpose ? fmt::format("{} for {}", id.text(), *options.purpose) : id.text();
  store::Record record = to_record(checkpoint, options.taken_of.value_or(vm));
  for (auto& [name, service] : services) {
    if (!options.secret_values.empty()) blank_secrets(workspace, service, options.secret_values, progress);
    publish_layers(workspace, service, progress);
    record.guest->secrets.insert(service.secrets.begin(), service.secrets.end());
    record.services.push_back({name, to_record(service, {})});
  }
  snapshot.id = workspace.publish_record(record);
  step_done("syncing the record");
  snapshot.secrets = record.guest->secrets;
  // Blanked layers are not the ones that the VM runs on.
  if (options.taken_of || !options.secret_values.empty()) return snapshot;
  checkpoint.parent = snapshot.id;
  try {
    tell_vm(store, id, checkpoint);
  } catch (const Error&) {
    // The snapshot is valid even if the VM has since failed or been removed.
  }
  return snapshot;
}

store::RecordId squash_snapshot(store::Workspace& workspace, const store::Entry& entry, Progress& progress) {
  if (!entry.record.guest) fail(ErrorCode::kNotFound, "{} is an image, not a snapshot", entry.id.short_hex());
  const store::Store& store = workspace.store();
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
  store::Record squashed = to_record(checkpoint, entry.record.guest->vm);
  squashed.services = entry.record.services;
  workspace.lease_layers(squashed.all_layers());
  return workspace.publish_record(squashed);
}

void serialize(Codec& codec, Snapshot& snapshot) {
  codec.required("id", snapshot.id);
  codec.required("pause_ms", snapshot.pause_ms);
  codec.required("memory_bytes", snapshot.memory_bytes);
  codec.required("disk_bytes", snapshot.disk_bytes);
  codec.optional("secrets", snapshot.secrets);
}

}  // namespace aenv::vm
