#pragma once

#include <span>
#include <vector>

#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::store {

// A sealed layer file that is ready to enter the store.
struct NewLayer {
  Path file;
  Digest digest;
};

// One piece of work in progress: a scratch folder on the store's filesystem, and a lease on the layers and
// records that the work uses or builds. Both end with this object, or with the process. Thread-safe.
class Workspace {
 public:
  explicit Workspace(Store store);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  [[nodiscard]] const Store& store() const { return store_; }
  [[nodiscard]] const Path& folder() const { return folder_; }

  // Protects these layers or records from gc. Check that they exist after this call, not before.
  void lease(std::span<const Digest> digests);
  // Leases the layer, and says whether the store has its bytes: a stub or a damaged file does not count.
  bool lease_layer(const Digest& digest);
  // Leases the layers, which may be remote. A layer that is missing or does not match its digest is kDamaged.
  void lease_layers(const LayerList& layers);

  // Leases the layers, syncs them and links them into the store, in place of stubs and damaged files. The
  // files keep their old names too.
  void publish_layers(std::span<const NewLayer> layers);
  // Durably adds a record whose layers are published and leased. An existing record is left as it is.
  RecordId publish_record(const Record& record);
  // Like publish_record, for a record that was written elsewhere. The text is stored unchanged, so the record
  // keeps its ID even if it has fields that we do not know.
  RecordId publish_record_text(std::string_view text);

 private:
  Store store_;
  Path folder_;
  std::optional<FileLock> lock_;  // keeps other processes from removing `folder_` as abandoned
  UniqueFd lease_;
};

// The file in a workspace that lists what it leases, a digest to a line.
constexpr std::string_view kLeaseFile = "lease";

// Removes what dead processes left in tmp/, as far as it can.
void remove_abandoned_workspaces(const Store& store);

}  // namespace aenv::store
