#pragma once

#include <string>
#include <string_view>

namespace aenv {

// Formats the first 32 digits of `hex` as a UUID: groups of 8, 4, 4, 4 and 12, with dashes between them.
std::string format_uuid(std::string_view hex);
// Whether the text is a UUID as format_uuid writes it, in lower case.
bool is_uuid(std::string_view text);

}  // namespace aenv
