#pragma once

// What a user has saved here and still reads from the source of a remote layer.

#include <string>
#include <vector>

#include "storage/cache/stub.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// A snapshot or image that was made here, a paused VM, or a volume.
struct SavedItem {
  std::string kind;  // "snapshot", "image", "vm" or "volume"
  std::string id;    // for a volume, its name
  Path file;
};

struct NeededLayer {
  cache::Stub stub;
  std::vector<SavedItem> needed_by;
  bool is_from_cluster = false;  // its source is the repository of the cluster that this node is in
};

// An empty file in a VM's folder. What a pause saved is still the user's work once the VM runs again.
inline Path once_paused_note(const Path& vm_folder) { return vm_folder / "once-paused"; }

// What was merely pulled does not count, nor what a cluster has stored in its repository.
std::vector<NeededLayer> find_needed_layers(const store::Store& store);

// Notes that the cluster's repository has this record, if it has remote layers.
void note_pushed(const store::Store& store, const store::RecordId& id, const store::LayerList& layers);

// Looks for such layers even if no note says that there are any, and sets the fetcher to work on them.
void resume_saving_all(const store::Store& store);

}  // namespace aenv::lazy
