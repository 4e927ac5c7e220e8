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

  // `digits` are in lower case. A whole ID needs no listing.
  std::vector<RecordId> with_prefix(std::string_view digits);

 private:
  Store store_;
  std::optional<std::vector<RecordId>> sorted_;
};

// As in catalog.h, but the start of an ID is looked up in `ids`.
std::optional<RecordId> try_resolve(const Store& store, std::string_view ref, IdIndex& ids);

}  // namespace aenv::store
