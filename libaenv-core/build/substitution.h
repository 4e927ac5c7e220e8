#pragma once

#include <string>
#include <string_view>

#include "build/limits.h"

// The variable modifiers that take a pattern, such as ${NAME#PATTERN} and ${NAME/PATTERN/TEXT}.
namespace aenv::build {

enum class End { kFront, kBack };
enum class Extent { kShortest, kLongest };
enum class Occurrences { kFirst, kAll };

// Implements the modifiers "#", "##", "%" and "%%".
std::string remove_match(std::string_view value, std::string_view pattern, End end, Extent extent,
                         Budget& budget);
// Implements the modifiers "/" and "//". Each match is the leftmost, longest one.
std::string replace_matches(std::string_view value, std::string_view pattern, std::string_view replacement,
                            Occurrences occurrences, Budget& budget);

}  // namespace aenv::build
