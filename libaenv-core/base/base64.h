#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace aenv {

std::string to_base64(std::string_view bytes);
// Accepts the standard and the URL-safe alphabet, with or without padding. Returns nullopt for other text.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace aenv
