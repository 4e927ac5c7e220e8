#include "storage/store/used_names.h"

#include "base/error.h"
#include "base/id_prefix.h"

namespace aenv::store {
namespace {

// A longer name is very unlikely to be the start of an ID by chance.
constexpr size_t kMaxDigits = 16;

Path used_names_folder(const Store& store) { return store.root() / "used-names"; }

}  // namespace

std::optional<std::string> as_id_prefix(std::string_view name) {
  const std::string digits = to_lower(name);
  return may_be_id_prefix(digits) && digits.size() <= kMaxDigits ? std::optional(digits) : std::nullopt;
}

void note_name_used(const Store& store, std::string_view name) {
  const auto digits = as_id_prefix(name);
  if (!digits || path_exists(used_names_folder(store) / *digits)) return;
  make_directories(used_names_folder(store), 0700);
  open_file(used_names_folder(store) / *digits, O_WRONLY | O_CREAT);
  sync_path(used_names_folder(store));
  sync_path(store.root());
}

void try_note_name_used(const Store& store, std::string_view name) try {
  note_name_used(store, name);
} catch (const Error& error) {
  if (error.code() != ErrorCode::kDiskFull) throw;
}

bool stands_for_id(const Store& store, std::string_view word) {
  const std::string digits = to_lower(word);
  return may_be_id_prefix(digits) &&
         (digits.size() > kMaxDigits || !path_exists(used_names_folder(store) / digits));
}

}  // namespace aenv::store
