#pragma once

#include "base/text.h"

namespace aenv {

// Whether a lower-case word may be taken as the start of an ID. A word of fewer than four digits is only ever
// a name. Otherwise a script that still uses a removed name such as "db" would act on whichever ID happens to
// begin with it.
inline bool may_be_id_prefix(std::string_view word) {
  constexpr size_t kMinDigits = 4;
  return word.size() >= kMinDigits && is_lower_hex(word);
}

// Text to append to a message that says `word` was not found. It is empty unless `word` is too short to be an
// ID prefix.
inline std::string_view id_prefix_hint(std::string_view word) {
  const std::string digits = to_lower(word);
  return is_lower_hex(digits) && !may_be_id_prefix(digits) ? " (the start of an ID takes four digits)" : "";
}

}  // namespace aenv
