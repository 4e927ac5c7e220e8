#pragma once

#include <string>
#include <vector>

#include "storage/store/catalog.h"
#include "storage/store/id_index.h"

namespace aenv::store {

// The names, and perhaps the record, that removing one REF deletes.
struct Removal {
  RecordId id;
  bool is_snapshot = false;
  std::vector<std::string> names;
  // False if the REF was one of the record's several names. Then only that name is removed.
  bool record = true;
};

void serialize(Codec& codec, Removal& removal);

// Plans the removal of a REF that resolved to `id`. `name` is the REF if the REF is a name, and otherwise
// empty.
Removal removal_of(const RecordId& id, std::string_view name, const NamesByRecord& names);
// Resolves a REF and plans its removal. An unknown or ambiguous REF throws, as in `resolve`. This does not
// read the record, so a damaged record can be removed.
Removal plan_removal(const Store& store, std::string_view ref, const NamesByRecord& names, IdIndex& ids);

// Removes names and records, then every layer that nothing needs any more. VMs and other records keep the
// layers that they use.
void apply_removals(const Store& store, const std::vector<Removal>& removals);

}  // namespace aenv::store
