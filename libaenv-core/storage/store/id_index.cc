#include "storage/store/id_index.h"

#include <algorithm>
#include <iterator>

#include "storage/store/catalog.h"

namespace aenv::store {

std::vector<RecordId> IdIndex::with_prefix(std::string_view digits) {
  if (const auto id = Digest::from_hex(digits))
    return find_record_file(store_, *id) ? std::vector{*id} : std::vector<RecordId>();
  if (!sorted_) {
    sorted_.emplace();
    std::ranges::merge(list_ids(store_.images()), list_ids(store_.snapshots()), std::back_inserter(*sorted_));
  }
  const auto start_of = [&](const RecordId& id) { return id.hex().substr(0, digits.size()); };
  const auto found = std::ranges::equal_range(*sorted_, std::string(digits), {}, start_of);
  return {found.begin(), found.end()};
}

}  // namespace aenv::store
