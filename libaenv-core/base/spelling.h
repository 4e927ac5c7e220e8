#pragma once

#include <span>
#include <string_view>

namespace aenv {

// For "did you mean": the word of `known` that `typed` most likely misspells, ignoring letter case. Empty if
// none is close.
std::string_view closest_word(std::string_view typed, std::span<const std::string_view> known);

}  // namespace aenv
