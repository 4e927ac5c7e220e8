#pragma once

#include <initializer_list>
#include <string>

namespace aenv::repo {

// The first value that is not empty, for a setting that can be made in several places.
inline std::string first_of(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

}  // namespace aenv::repo
