#include "store/used_names.h"

#include "base/error.h"
#include "base/id_prefix.h"

namespace aenv::store {
namespace {

// No ID begins with a longer word by chance.
constexpr size_t kMaxDigits = 16;

Path used_names_folder(const Store& store) { return store.root() / "used-names"; }

}  // namespace

void note_name_used(const Store& store, std::string_view name) {
  const std::string digits = to_lower(name);
  if (!may_be_id_prefix(digits) || digits.size() > kMaxDigits) return;
  make_directories(used_names_folder(store), 0700);
  open_file(used_names_folder(store) / digits, O_WRONLY | O_CREAT);
  sync_path(used_names_folder(store));
  sync_path(store.root());
}

void try_note_name_used(const Store& store, std::string_view name) try {
  note_name_used(store, name);
} catch (const Error& error) {
  if (error.error_number() != ENOSPC && error.error_number() != EDQUOT) throw;
}

bool stands_for_id(const Store& store, std::string_view word) {
  const std::string digits = to_lower(word);
  return may_be_id_prefix(digits) && !path_exists(used_names_folder(store) / digits);
}

}  // namespace aenv::store
