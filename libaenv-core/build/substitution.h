#pragma once

#include <string>
#include <string_view>

#include "build/limits.h"

// What the modifiers of a variable that take a pattern do to its value.
namespace aenv::build {

enum class End { kFront, kBack };
enum class Extent { kShortest, kLongest };
enum class Occurrences { kFirst, kAll };

// "#", "##", "%" and "%%".
std::string remove_match(std::string_view value, std::string_view pattern, End end, Extent extent,
                         Budget& budget);
// "/" and "//". Each match is the longest of those that begin first.
std::string replace_matches(std::string_view value, std::string_view pattern, std::string_view replacement,
                            Occurrences occurrences, Budget& budget);

}  // namespace aenv::build
