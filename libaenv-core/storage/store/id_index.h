#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::store {

// The IDs of all images and snapshots, as they were when a prefix was first looked up. With one index, a
// command that is given many REFs lists the records once.
class IdIndex {
 public:
  explicit IdIndex(Store store) : store_(std::move(store)) {}

  // Returns the IDs that begin with `digits`, which must be in lower case. A whole ID is looked up without
  // listing the records.
  std::vector<RecordId> with_prefix(std::string_view digits);

 private:
  Store store_;
  std::optional<std::vector<RecordId>> sorted_;
};

// Like try_resolve in catalog.h, but a prefix of an ID is looked up in `ids`.
std::optional<RecordId> try_resolve(const Store& store, std::string_view ref, IdIndex& ids);

}  // namespace aenv::store
