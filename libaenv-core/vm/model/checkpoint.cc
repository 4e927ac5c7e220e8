#include "vm/model/checkpoint.h"

#include <sys/stat.h>

#include <future>
#include <set>

#include "base/random.h"
#include "base/sha256.h"
#include "base/timeline.h"
#include "base/units.h"
#include "storage/layer/sync.h"
#include "vm/model/layer_sums.h"

namespace aenv::vm {

Chain chain_of(const store::LayerList& layers) {
  Chain chain;
  for (const store::LayerRef& layer : layers)
    chain.push_back({layer.digest, {}, layer.size_bytes, layer.created_by});
  return chain;
}

store::LayerList published_of(const Chain& chain) {
  store::LayerList layers;
  for (const SealedLayer& layer : chain) {
    if (layer.digest) layers.push_back({*layer.digest, layer.size_bytes, layer.created_by});
  }
  return layers;
}

Checkpoint Checkpoint::of(const store::Entry& entry) {
  const store::Record& record = entry.record;
  Checkpoint checkpoint{.parent = entry.id,
                        .defaults = record.defaults,
                        .oci_config = record.oci_config,
                        .disks = {{"/", false, record.disk_size_bytes, chain_of(record.disk)}}};
  checkpoint.network_limits = record.network_limits;
  checkpoint.recipe = record.recipe;
  checkpoint.secrets = record.secrets_on_disk;
  if (!record.guest) return checkpoint;
  for (const store::Drive& drive : record.guest->drives) {
    checkpoint.disks.push_back({drive.mount_path, drive.read_only, 0, chain_of(drive.layers), drive.role});
  }
  checkpoint.machine = record.guest->machine;
  checkpoint.secrets = record.guest->secrets;
  checkpoint.memory = chain_of(record.guest->memory);
  checkpoint.device_state = chain_of({record.guest->device_state});
  checkpoint.device_state_bytes = record.guest->device_state_bytes;
  return checkpoint;
}

void Checkpoint::forget_guest() {
  memory.clear();
  std::erase_if(disks, [](const DiskState& disk) { return disk.role == store::DiskRole::kModules; });
  device_state.clear();
  device_state_bytes = 0;
}

void Checkpoint::for_each_layer(const std::function<void(SealedLayer&)>& visit) {
  for (DiskState& disk : disks) std::for_each(disk.layers.begin(), disk.layers.end(), visit);
  std::for_each(memory.begin(), memory.end(), visit);
  std::for_each(device_state.begin(), device_state.end(), visit);
}

Chain Checkpoint::all_layers() const {
  Chain all = memory;
  all.insert(all.end(), device_state.begin(), device_state.end());
  for (const DiskState& disk : disks) all.insert(all.end(), disk.layers.begin(), disk.layers.end());
  return all;
}

Path LayerPlace::path_of(const SealedLayer& layer) const {
  return layer.digest ? store_.layer_path(*layer.digest) : folder_ / layer.file;
}

std::vector<Path> LayerPlace::paths_of(const Chain& chain) const {
  std::vector<Path> paths;
  for (const SealedLayer& layer : chain) paths.push_back(path_of(layer));
  return paths;
}

SealedLayer LayerPlace::new_layer(std::string created_by) const {
  make_directories(folder_);
  return {.file = random_hex(16), .created_by = std::move(created_by)};
}

void LayerPlace::link_from(const LayerPlace& other, const Checkpoint& checkpoint) const {
  for (const SealedLayer& layer : checkpoint.all_layers()) {
    if (layer.digest) continue;
    // The folder's parents are not made, since that would bring back a VM or workspace that has been removed.
    if (::mkdir(folder_.c_str(), 0755) != 0 && errno != EEXIST) fail_errno("making {}", folder_.native());
    if (path_exists(other.path_of(layer))) link_or_copy(other.path_of(layer), path_of(layer));
  }
}

void LayerPlace::sync(Checkpoint& checkpoint) const {
  const Chain layers = checkpoint.all_layers();
  std::future<void> sums = std::async(std::launch::async, [&] { add_sums(checkpoint, *this); });
  for (const SealedLayer& layer : layers) {
    if (!layer.digest) aenv::layer::sync_sealed(path_of(layer));
  }
  sync_path(folder_);
  sums.get();
}

void LayerPlace::remove_all_but(const Checkpoint& checkpoint) const {
  std::set<std::string> kept;
  for (const SealedLayer& layer : checkpoint.all_layers()) kept.insert(layer.file);
  for (const std::string& name : list_directory(folder_)) {
    if (!kept.contains(name)) remove_tree(folder_ / name);
  }
}

void lease(store::Workspace& workspace, const Checkpoint& checkpoint) {
  std::vector<Digest> digests;
  for (const store::LayerRef& layer : published_of(checkpoint.all_layers())) digests.push_back(layer.digest);
  workspace.lease(digests);
}

void publish_layers(store::Workspace& workspace, Checkpoint& checkpoint, Progress& progress) {
  const LayerPlace place(workspace.store(), workspace.folder());
  // Without this check, a damaged layer would get the digest of its damaged content, and would pass every
  // later check.
  verify_own_layers(checkpoint.all_layers(), place, Reread::kAlways);
  uint64_t total_bytes = 0;
  for (const SealedLayer& layer : checkpoint.all_layers()) {
    if (layer.digest) continue;
    total_bytes += layer.size_bytes;
    // Start the writeback now, so that it overlaps with the hashing.
    ::sync_file_range(open_file(place.path_of(layer), O_RDONLY).get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  progress.begin("storing", total_bytes, Progress::Unit::kBytes);
  std::vector<store::NewLayer> hashed;
  checkpoint.for_each_layer([&](SealedLayer& layer) {
    if (layer.digest && !layer.shared) return;
    const Path path = place.folder() / layer.file;
    if (!layer.digest) layer.digest = sha256_file(path, progress);
    layer.shared = false;
    hashed.push_back({path, *layer.digest});
  });
  step_done("hashing the layers");
  workspace.publish_layers(hashed);
  step_done("syncing the layers");
}

void adopt_digests(Checkpoint& checkpoint, const Checkpoint& published) {
  const Chain known = published.all_layers();
  checkpoint.parent = published.parent;
  checkpoint.for_each_layer([&](SealedLayer& layer) {
    const auto same = std::find_if(known.begin(), known.end(),
                                   [&](const SealedLayer& other) { return other.file == layer.file; });
    if (!layer.digest && same != known.end()) layer = {same->digest, {}, layer.size_bytes, layer.created_by};
  });
}

store::Record to_record(const Checkpoint& checkpoint, std::string vm) {
  store::GuestState guest{.machine = checkpoint.machine,
                          .memory = published_of(checkpoint.memory),
                          .device_state = published_of(checkpoint.device_state).at(0),
                          .device_state_bytes = checkpoint.device_state_bytes,
                          .parent = checkpoint.parent,
                          .vm = std::move(vm),
                          .secrets = checkpoint.secrets};
  for (const DiskState& disk : std::span(checkpoint.disks).subspan(1)) {
    guest.drives.push_back({disk.mount_path, disk.read_only, published_of(disk.layers), disk.role});
  }
  return {.disk = published_of(checkpoint.disks.front().layers),
          .disk_size_bytes = checkpoint.disks.front().size_bytes,
          .defaults = checkpoint.defaults,
          .oci_config = checkpoint.oci_config,
          .guest = std::move(guest),
          .network_limits = checkpoint.network_limits,
          .origin = {.created = timestamp_now()},
          .recipe = checkpoint.recipe};
}

void serialize(Codec& codec, FileCheck& check) {
  codec.required("file", check.stamp);
  codec.required("change_time_ns", check.change_time);
}

void serialize(Codec& codec, SealedLayer& layer) {
  codec.optional("digest", layer.digest);
  codec.optional("file", layer.file);
  codec.required("size_bytes", layer.size_bytes);
  codec.required("created_by", layer.created_by);
  codec.optional("shared", layer.shared);
  std::optional<uint32_t> crc32c;
  if (layer.sum && !layer.digest) crc32c = layer.sum->crc32c;
  codec.optional("crc32c", crc32c);
  if (!crc32c) return;
  if (codec.is_reading()) layer.sum = LayerSum{*crc32c};
  codec.required("verified", layer.sum->verified);
}

void serialize(Codec& codec, DiskState& disk) {
  codec.required("mount_path", disk.mount_path);
  codec.required("read_only", disk.read_only);
  codec.required("size_bytes", disk.size_bytes);
  codec.required("layers", disk.layers);
  codec.optional("role", disk.role);
}

void serialize(Codec& codec, Checkpoint& checkpoint) {
  codec.required("parent", checkpoint.parent);
  codec.required("defaults", checkpoint.defaults);
  codec.required("oci_config", checkpoint.oci_config);
  codec.required("disks", checkpoint.disks);
  codec.required("machine", checkpoint.machine);
  codec.required("memory", checkpoint.memory);
  codec.required("device_state", checkpoint.device_state);
  codec.required("device_state_bytes", checkpoint.device_state_bytes);
  codec.defaulted("network_limits", checkpoint.network_limits);
  codec.optional("recipe", checkpoint.recipe);
  codec.optional("secrets", checkpoint.secrets);
  if (codec.is_reading() && checkpoint.disks.empty()) fail(ErrorCode::kDamaged, "it lists no disk");
}

}  // namespace aenv::vm
