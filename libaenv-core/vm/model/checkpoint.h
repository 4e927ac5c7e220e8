#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "storage/store/catalog.h"
#include "storage/store/workspace.h"

namespace aenv::vm {

// The identity that a file had when its checksum was last verified.
struct FileCheck {
  std::string stamp;        // as FileIdentity::content_stamp gives it
  int64_t change_time = 0;  // 0 if the file had other hard links

  auto operator<=>(const FileCheck&) const = default;
};

// The checksum of an unpublished layer. See layer_sums.h.
struct LayerSum {
  uint32_t crc32c = 0;
  FileCheck verified;

  auto operator<=>(const LayerSum&) const = default;
};

// A sealed layer that a VM uses. A new layer is usable before it is hashed: until it is published, it is a
// file in the `layers` folder of each VM or workspace that needs it. Those files are hard links to each
// other, so the layer is freed with its last user.
struct SealedLayer {
  std::optional<Digest> digest;
  std::string file;  // the name in the `layers` folder, used while there is no digest
  uint64_t size_bytes = 0;
  std::string created_by;
  bool shared = false;  // unpublished, but a fork may have given it to other VMs
  std::optional<LayerSum> sum;
};
using Chain = std::vector<SealedLayer>;
Chain chain_of(const store::LayerList& layers);
// Leaves out the layers that have no digest.
store::LayerList published_of(const Chain& chain);

struct DiskState {
  std::string mount_path;  // "/" for the root disk, which comes first
  bool read_only = false;
  uint64_t size_bytes = 0;
  Chain layers;
  store::DiskRole role = store::DiskRole::kDrive;
};

// The state that a VM can be started from. It stands for an image, a snapshot, a paused VM, or a running VM
// at some instant.
struct Checkpoint {
  // The image or snapshot that this checkpoint was loaded from. For a VM's checkpoint, it is the last image
  // or snapshot that the VM started from or was saved as.
  store::RecordId parent;
  store::CommandDefaults defaults;
  std::string oci_config;
  std::vector<DiskState> disks;
  store::Machine machine;
  Chain memory;
  Chain device_state;  // one layer; none where the guest has to boot
  uint64_t device_state_bytes = 0;
  std::vector<store::NetworkLimit> network_limits;
  std::optional<store::Recipe> recipe;
  std::set<std::string> secrets;  // the IDs of the secrets that the memory or the disks may hold

  static Checkpoint of(const store::Entry& entry);

  [[nodiscard]] bool needs_boot() const { return device_state.empty(); }
  // Drops the memory, the device state and the kernel's modules, and keeps the other disks, for a cold boot.
  void forget_guest();
  void for_each_layer(const std::function<void(SealedLayer&)>& visit);
  [[nodiscard]] Chain all_layers() const;
};

// Where the layers of a checkpoint are, for the VM or workspace whose folder is given.
class LayerPlace {
 public:
  LayerPlace(const store::Store& store, const Path& owner) : store_(store), folder_(owner / "layers") {}

  [[nodiscard]] const store::Store& store() const { return store_; }
  [[nodiscard]] const Path& folder() const { return folder_; }
  [[nodiscard]] Path path_of(const SealedLayer& layer) const;
  [[nodiscard]] std::vector<Path> paths_of(const Chain& chain) const;

  // Returns a layer with a new random file name. The caller writes the file.
  [[nodiscard]] SealedLayer new_layer(std::string created_by) const;
  // Hard-links or copies the checkpoint's unpublished layers from `other` into this place. A missing layer is
  // no error until it is used, since a disk can be saved without the memory.
  void link_from(const LayerPlace& other, const Checkpoint& checkpoint) const;
  // Makes the unpublished layers durable, and gives each of them a checksum.
  void sync(Checkpoint& checkpoint) const;
  void remove_all_but(const Checkpoint& checkpoint) const;

 private:
  store::Store store_;
  Path folder_;
};

// Keeps the checkpoint's published layers from garbage collection. The layers are not verified here, but by
// the code that uses them.
void lease(store::Workspace& workspace, const Checkpoint& checkpoint);

// Hashes the workspace's unpublished layers and adds them to the store. Each keeps its `file` beside its new
// digest.
void publish_layers(store::Workspace& workspace, Checkpoint& checkpoint, Progress& progress);
// `published` is a copy of the checkpoint that has been through `publish_layers`. This copies its layers'
// digests and its `parent` into `checkpoint`.
void adopt_digests(Checkpoint& checkpoint, const Checkpoint& published);
// The snapshot record for a checkpoint whose layers are all published.
store::Record to_record(const Checkpoint& checkpoint, std::string vm);

void serialize(Codec& codec, DiskState& disk);
void serialize(Codec& codec, Checkpoint& checkpoint);

}  // namespace aenv::vm
