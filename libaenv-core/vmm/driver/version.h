#pragma once

#include <string_view>
#include <utility>

#include "base/text.h"

namespace aenv::vmm {

// The first two numbers of a VMM's or a kernel's version.
using Release = std::pair<uint64_t, uint64_t>;

// The number at a position in "1.14.2" or "6.1.0-41-amd64", or 0 if there is none.
inline uint64_t version_number(std::string_view version, size_t position) {
  const auto parts = split(version.substr(0, version.find_first_not_of("0123456789.")), '.');
  return position < parts.size() ? parse_unsigned(parts[position]).value_or(0) : 0;
}

inline Release release_of(std::string_view version) {
  return {version_number(version, 0), version_number(version, 1)};
}

}  // namespace aenv::vmm
