#include "image/lazy/dependence.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/codec.h"
#include "base/damage.h"
#include "base/error.h"
#include "base/parallel.h"
#include "image/lazy/peer_link.h"
#include "storage/cache/saved_note.h"
#include "storage/store/catalog.h"
#include "storage/store/mentions.h"
#include "storage/store/volume.h"

namespace aenv::lazy {
namespace {

Path pushed_note(const store::Store& store, const store::RecordId& id) {
  return store.derived_from(id) / "pushed";
}

// Runs `work`, and ignores damage. `aenv-store fsck` reports unreadable files, and one such file must not
// stop the search through the others.
template <typename Work>
void unless_unreadable(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
  }
}

// The one field of a VM's record that matters here. The whole record's type is in vm/model/, which this
// folder may not include.
struct RecordedVmState {
  std::string state;

  friend void serialize(Codec& codec, RecordedVmState& vm) { codec.required("state", vm.state); }
};

class Survey {
 public:
  explicit Survey(const store::Store& store) : store_(store) {}

  std::vector<NeededLayer> run() {
    add_layers();
    if (layers_.empty()) return {};
    for (const Path& folder : {store_.snapshots(), store_.images()}) {
      for (const store::RecordId& id : store::list_ids(folder))
        unless_unreadable([&] { add_record(folder, id); });
    }
    for (const std::string& id : list_directory(store_.vms())) unless_unreadable([&] { add_vm(id); });
    for (const std::string& name : store::list_volume_names(store_)) {
      unless_unreadable([&] {
        add({"volume", name, store::volume_folder(store_, name) / store::kVolumeFile}, false);
      });
    }
    std::vector<NeededLayer> needed;
    for (auto& entry : layers_) {
      if (!entry.second.needed_by.empty()) needed.push_back(std::move(entry.second));
    }
    return needed;
  }

 private:
  // Only a file's content shows that it is a stub, so every layer must be opened. In a large store that is
  // much of the time of a gc. A small store does not repay the cost of starting threads.
  void add_layers() {
    constexpr size_t kLayersPerThread = 1024;
    const Path folder = store_.layers();
    const std::vector<std::string> names = list_directory(folder);
    for_each_in_parallel(
        names.size(), std::min<size_t>(count_cpus(), 1 + names.size() / kLayersPerThread),
        [&](size_t i, const std::stop_token&) { unless_unreadable([&] { add_layer(folder / names[i]); }); });
  }

  void add_layer(const Path& file) {
    const std::optional<cache::Stub> stub = cache::read_stub(file);
    if (!stub) return;
    const auto has_broker = [&](const cache::BlobSource& source) {
      return path_exists(broker_socket(store_.root(), source.location));
    };
    const std::lock_guard lock(mutex_);
    layers_[stub->layer] = {*stub, {}, std::ranges::any_of(stub->sources, has_broker)};
  }

  void add_record(const Path& folder, const store::RecordId& id) {
    const std::optional<store::Record> record = store::find_record(store_, id);
    if (!record || record->origin.manifest) return;
    add({record->kind(), id.hex(), folder / store::record_file_name(id)},
        path_exists(pushed_note(store_, id)));
  }

  // Layers from the cluster's repository need no download in two cases. A paused VM with a fence file is
  // stored in that repository. For a running VM, the node tags the VM's layers in that repository, which
  // keeps them from being pruned.
  void add_vm(const std::string& id) {
    const Path folder = store_.vms() / id;
    const Path file = folder / "vm.json";
    const std::optional<std::string> text = read_file_if_exists(file);
    if (!text || std::filesystem::is_symlink(folder)) return;
    if (from_json_text<RecordedVmState>(*text, file.native()).state == "paused") {
      add({"vm", id, file}, path_exists(folder / "fence"));
    } else if (path_exists(once_paused_note(folder))) {
      add({"vm", id, file}, true);
    }
  }

  void add(const SavedItem& item, bool is_pushed) {
    const std::vector<Digest> mentions = store::mentions_in(item.file);
    for (const Digest& digest : std::set(mentions.begin(), mentions.end())) {
      const auto layer = layers_.find(digest);
      if (layer != layers_.end() && !(is_pushed && layer->second.is_from_cluster))
        layer->second.needed_by.push_back(item);
    }
  }

  const store::Store& store_;
  std::mutex mutex_;  // keeps the threads of add_layers from inserting into `layers_` at once
  std::map<Digest, NeededLayer> layers_;  // all the remote layers in the store
};

}  // namespace

std::vector<NeededLayer> find_needed_layers(const store::Store& store) { return Survey(store).run(); }

void note_pushed(const store::Store& store, const store::RecordId& id, const store::LayerList& layers) try {
  if (std::ranges::none_of(store::layer_paths(store, layers), cache::is_stub)) return;
  make_directories(store.derived_from(id));
  write_file_atomically(pushed_note(store, id), "", Durability::kCrash);
} catch (const Error&) {
  // Without the note, the record's layers are downloaded needlessly, which does no harm.
}

void resume_saving_all(const store::Store& store) {
  if (!find_needed_layers(store).empty()) cache::write_saved_note(store.root());
  cache::resume_saving(store.root());
}

}  // namespace aenv::lazy
