#pragma once

// Finds what a user has saved here that still depends on the source of a remote layer.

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

// The path of an empty file that marks a VM as having been paused. What the pause saved still counts as a
// saved item after the VM resumes.
inline Path once_paused_note(const Path& vm_folder) { return vm_folder / "once-paused"; }

// The remote layers that saved items need. Records that were only pulled do not count, nor does what a
// cluster has stored in its repository.
std::vector<NeededLayer> find_needed_layers(const store::Store& store);

// Notes that this record has been pushed to the cluster's repository. It does nothing for a record without
// remote layers.
void note_pushed(const store::Store& store, const store::RecordId& id, const store::LayerList& layers);

// Looks for needed remote layers even if the note of storage/cache/saved_note.h does not exist, and has the
// fetcher lease and download them.
void resume_saving_all(const store::Store& store);

}  // namespace aenv::lazy
