#pragma once

#include <span>
#include <string_view>

namespace aenv {

// For a "did you mean" hint, returns the word of `known` that `typed` most likely misspells, ignoring letter
// case. The result is empty if no word is close.
std::string_view closest_word(std::string_view typed, std::span<const std::string_view> known);

}  // namespace aenv
