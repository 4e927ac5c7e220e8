#pragma once

#include "base/error.h"
#include "storage/store/labels.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

// Volumes in the state directory. A volume's layers are published in the store, and its record protects them
// from gc.
namespace aenv::store {

constexpr std::string_view kVolumeFile = "volume.json";
// The `created_by` of the only layer of a volume that was made empty.
constexpr std::string_view kEmptyVolumeMark = "a new volume";

struct Volume {
  std::string name;
  std::string id;  // distinguishes this volume from an earlier one of the same name
  std::string created;
  Labels labels;
  uint64_t size_bytes = 0;
  LayerList layers;
};

Path volumes_folder(const Store& store);
Path volume_folder(const Store& store, std::string_view name);

// Throws kUsage for a word that cannot name a volume.
void check_volume_name(std::string_view name);
bool volume_exists(const Store& store, std::string_view name);
Error no_such_volume(std::string_view name);
std::optional<Volume> find_volume(const Store& store, std::string_view name);
// Like find_volume, but a missing volume is kNotFound.
Volume load_volume(const Store& store, std::string_view name);
// The names of all volumes, sorted.
std::vector<std::string> list_volume_names(const Store& store);

// The next three changes are durable on return. The caller leases the layers.

// Gives the volume an ID and a creation time, and stores it. Returns false if the name is in use.
[[nodiscard]] bool add_volume(const Store& store, Volume volume);
// Replaces a volume's layers. This does nothing if the volume with that ID has been removed.
void set_volume_layers(const Store& store, std::string_view name, std::string_view id, LayerList layers);
void discard_volume(const Store& store, std::string_view name);

}  // namespace aenv::store
