#include "vm/ops/volumes.h"

#include "base/damage.h"
#include "vm/ops/disk_copy.h"
#include "vm/ops/volume_use.h"

namespace aenv::vm {
namespace {

// The volume's layers as its writer has them now. Empty if it has no writer, or if that VM has been removed
// meanwhile.
std::optional<store::LayerList> writers_version(store::Workspace& workspace, const store::Volume& volume,
                                                Progress& progress) {
  auto users = find_volume_users(workspace.store());
  for (const VolumeUser& user : users[volume.id]) {
    try {
      if (!user.use.read_only)
        return published_of(copy_disk(workspace, user.vm, user.use.slot, progress).layers);
    } catch (const Error&) {
      if (VmFolder(workspace.store(), user.vm).observe()) throw;
    }
  }
  return std::nullopt;
}

// A volume whose record is damaged has no ID to go by, so its users are all those that mounted its name.
std::vector<VolumeUser> find_users_of(const store::Store& store, const std::string& name) {
  auto users = find_volume_users(store);
  try {
    const std::string id = store::load_volume(store, name).id;
    return users[id];
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
  }
  for (auto& [id, of_one_volume] : users) {
    if (of_one_volume.front().use.name == name) return std::move(of_one_volume);
  }
  return {};
}

}  // namespace

void clone_volume(const store::Store& store, const std::string& source, const std::string& name,
                  const store::Labels& labels, Progress& progress) {
  store::check_volume_name(name);
  const FileLock lock = lock_volume(store, source, LockMode::kShared);
  store::Workspace workspace(store);
  const auto written = writers_version(workspace, store::load_volume(store, source), progress);
  const store::Volume volume = store::load_volume(store, source);
  const store::LayerList layers = written.value_or(volume.layers);
  workspace.lease_layers(layers);
  if (!store::add_volume(store,
                         {.name = name, .labels = labels, .size_bytes = volume.size_bytes, .layers = layers}))
    fail(ErrorCode::kFailed, "there is already a volume '{}'", name);
}

void check_volume_unused(const store::Store& store, const std::string& name) {
  const std::vector<VolumeUser> users = find_users_of(store, name);
  if (!users.empty()) {
    fail(ErrorCode::kFailed, "VM {} uses the volume '{}'; remove that VM first, or add --in-use",
         users.front().label, name);
  }
}

void remove_volume(const store::Store& store, const std::string& name, bool even_in_use) {
  const FileLock lock = lock_volume(store, name, LockMode::kExclusive);
  if (!even_in_use) check_volume_unused(store, name);
  store::discard_volume(store, name);
}

}  // namespace aenv::vm
