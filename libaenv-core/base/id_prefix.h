#pragma once

#include "base/text.h"

namespace aenv {

// Whether a word, in lower case, may stand for the start of an ID. A shorter one is only ever a name, or a
// script that uses "db" after that has gone would act on whatever has an ID that happens to begin so.
inline bool may_be_id_prefix(std::string_view word) {
  constexpr size_t kMinDigits = 4;
  return word.size() >= kMinDigits && is_lower_hex(word);
}

// For the end of the message that `word` means nothing.
inline std::string_view id_prefix_hint(std::string_view word) {
  const std::string digits = to_lower(word);
  return is_lower_hex(digits) && !may_be_id_prefix(digits) ? " (the start of an ID takes four digits)" : "";
}

}  // namespace aenv
