#pragma once

#include <csignal>
#include <cstring>

#include "base/text.h"

namespace aenv {

// Returns a signal's name in lower case and without "SIG", so "SIGTERM" and "Term" both give "term".
inline std::string bare_signal_name(std::string_view text) {
  std::string name = to_lower(text);
  if (name.starts_with("sig")) name.erase(0, 3);
  return name;
}

// The number of a signal, by the C library's names. Those leave out synonyms and the real-time signals.
inline std::optional<int> signal_named(std::string_view bare_name) {
  for (int number = 1; number < NSIG; ++number) {
    const char* known = ::sigabbrev_np(number);
    if (known != nullptr && bare_name == to_lower(known)) return number;
  }
  return std::nullopt;
}

}  // namespace aenv
