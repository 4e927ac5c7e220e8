#include "storage/store/workspace.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/random.h"
#include "storage/cache/saved_note.h"
#include "storage/cache/stub.h"
#include "storage/layer/sync.h"
#include "storage/store/catalog.h"
#include "storage/store/verification.h"

namespace aenv::store {

Workspace::Workspace(Store store) : store_(std::move(store)) {
  remove_abandoned_workspaces(store_);
  // Until the new folder is locked, another process may mistake it for an abandoned workspace and remove it.
  // In that case, try again with a new folder.
  while (!lock_) {
    folder_ = store_.tmp() / random_hex(16);
    make_directories(folder_);
    lock_ = FileLock::try_acquire_existing(folder_, LockMode::kExclusive);
  }
  lease_ = open_file(folder_ / kLeaseFile, O_WRONLY | O_CREAT | O_APPEND);
}

Workspace::~Workspace() {
  std::error_code ignored;  // the next workspace removes whatever is left
  std::filesystem::remove_all(folder_, ignored);
}

void Workspace::lease(std::span<const Digest> digests) {
  std::string lines;
  for (const Digest& digest : digests) lines += digest.to_string() + "\n";
  const FileLock lock = store_.lock_collection(LockMode::kShared);
  write_all(lease_.get(), as_bytes(lines), "a lease in " + store_.tmp().native());
}

bool Workspace::lease_layer(const Digest& digest) {
  lease({&digest, 1});
  return has_sound_layer(store_, digest);
}

void Workspace::lease_layers(const LayerList& layers) {
  std::vector<Digest> digests;
  for (const LayerRef& layer : layers) digests.push_back(layer.digest);
  lease(digests);
  verify_layers(store_, digests);
}

void Workspace::publish_layers(std::span<const NewLayer> layers) {
  for (const NewLayer& layer : layers) {
    if (lease_layer(layer.digest)) continue;
    // A file that looks like a stub would later be treated as one, and could send reads to any server.
    if (cache::is_stub(layer.file)) fail(ErrorCode::kDamaged, "{} is not a layer", layer.digest.to_string());
    layer::sync_sealed(layer.file);
    ::chmod(layer.file.c_str(), 0444);
    const Path path = store_.layer_path(layer.digest);
    if (!link_or_copy(layer.file, path)) {
      // Another command may have added the layer just now. If not, a stub or a damaged file is in the way.
      if (has_sound_layer(store_, layer.digest)) continue;
      const Path second_name = folder_ / random_hex(16);
      link_or_copy(layer.file, second_name);
      const FileLock lock = store_.lock_stubs();
      rename_path(second_name, path);
    }
    if (const auto file = FileIdentity::of(path)) note_verified(store_, layer.digest, *file);
  }
  // Sync even if the layers were already there: whoever added them may have died before syncing.
  sync_path(store_.layers());
}

RecordId Workspace::publish_record(const Record& record) {
  return publish_record_text(encode_record(record));
}

RecordId Workspace::publish_record_text(std::string_view text) {
  const Record record = decode_record(text);
  const RecordId id = id_of_record(text);
  lease({&id, 1});
  lease_layers(record.all_layers());
  // Whoever added a layer may have died before syncing the folder.
  sync_path(store_.layers());
  const Path folder = record.is_snapshot() ? store_.snapshots() : store_.images();
  const Path draft = folder_ / record_file_name(id);
  const UniqueFd fd = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0444);
  write_all(fd.get(), as_bytes(text), "the record");
  sync_file(fd.get(), "the record");
  if (!link_or_copy(draft, folder / record_file_name(id))) mark_used(store_, id);
  remove_tree(draft);
  sync_path(folder);
  // A pulled record may keep depending on its source, since it can be pulled again.
  if (!record.origin.manifest) cache::note_saved(store_.root(), layer_paths(store_, record.all_layers()));
  return id;
}

void remove_abandoned_workspaces(const Store& store) {
  for (const std::string& name : list_directory(store.tmp())) {
    try {
      if (const auto lock = FileLock::try_acquire_existing(store.tmp() / name, LockMode::kExclusive))
        remove_tree(store.tmp() / name);
    } catch (const Error&) {
      // An abandoned workspace only takes up space, so failing to remove it must not stop other work.
    }
  }
}

}  // namespace aenv::store
