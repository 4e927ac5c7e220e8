#include "storage/store/volume.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "storage/cache/saved_note.h"
#include "storage/store/catalog.h"

namespace aenv::store {
namespace {

constexpr uint64_t kVolumeFormat = 1;

// Keeps two commands from creating volumes of the same name, and keeps an update from bringing back a volume
// that was just removed.
FileLock lock_volumes(const Store& store) {
  return FileLock::acquire(store.run() / "volumes.lock", LockMode::kExclusive);
}

// The contents of kVolumeFile. The volume's name is that of the file's folder.
struct VolumeFile {
  Volume volume;

  friend void serialize(Codec& codec, VolumeFile& file) {
    codec.format("format", kVolumeFormat);
    codec.required("id", file.volume.id);
    codec.required("created", file.volume.created);
    codec.required("labels", file.volume.labels);
    codec.required("size_bytes", file.volume.size_bytes);
    codec.required("layers", file.volume.layers);
  }
};

void write_volume(const Store& store, const Volume& volume) {
  write_file_atomically(volume_folder(store, volume.name) / kVolumeFile,
                        to_json_text(VolumeFile{volume}, 2) + "\n");
  cache::note_saved(store.root(), layer_paths(store, volume.layers));
}

}  // namespace

Path volumes_folder(const Store& store) { return store.root() / "volumes"; }

Path volume_folder(const Store& store, std::string_view name) {
  check_volume_name(name);
  return volumes_folder(store) / name_to_file_name(name);
}

void check_volume_name(std::string_view name) {
  check_name(name);
  if (name.find(':') != std::string_view::npos)
    fail(ErrorCode::kUsage, "'{}' cannot name a volume: it holds a colon", name);
}

bool volume_exists(const Store& store, std::string_view name) {
  return path_exists(volume_folder(store, name) / kVolumeFile);
}

Error no_such_volume(std::string_view name) {
  return {ErrorCode::kNotFound, fmt::format("no volume '{}'; `aenv-volume ls` lists them", name)};
}

std::optional<Volume> find_volume(const Store& store, std::string_view name) {
  const Path file = volume_folder(store, name) / kVolumeFile;
  const auto text = read_file_if_exists(file);
  if (!text) return std::nullopt;
  Volume volume = from_json_text<VolumeFile>(*text, file.native()).volume;
  volume.name = name;
  return volume;
}

Volume load_volume(const Store& store, std::string_view name) {
  auto volume = find_volume(store, name);
  if (!volume) throw no_such_volume(name);
  return std::move(*volume);
}

std::vector<std::string> list_volume_names(const Store& store) {
  std::vector<std::string> names;
  for (const std::string& entry : list_directory(volumes_folder(store))) {
    if (path_exists(volumes_folder(store) / entry / kVolumeFile)) names.push_back(percent_decode(entry));
  }
  return names;
}

bool add_volume(const Store& store, Volume volume) {
  const FileLock lock = lock_volumes(store);
  if (volume_exists(store, volume.name)) return false;
  make_directories(volume_folder(store, volume.name), 0700);
  volume.id = random_hex(16);
  volume.created = timestamp_now();
  write_volume(store, volume);
  sync_path(volumes_folder(store));
  sync_path(store.root());
  return true;
}

void set_volume_layers(const Store& store, std::string_view name, std::string_view id, LayerList layers) {
  const FileLock lock = lock_volumes(store);
  auto volume = find_volume(store, name);
  if (!volume || volume->id != id) return;
  volume->layers = std::move(layers);
  write_volume(store, *volume);
}

void discard_volume(const Store& store, std::string_view name) {
  const FileLock lock = lock_volumes(store);
  remove_tree(volume_folder(store, name));
  sync_path(volumes_folder(store));
}

}  // namespace aenv::store
