#pragma once

#include <string>
#include <string_view>

namespace aenv {

// The first 32 hex digits in the form of a UUID: groups of 8, 4, 4, 4 and 12, with dashes between them.
std::string format_uuid(std::string_view hex);
// Whether the text has that form, in lower case.
bool is_uuid(std::string_view text);

}  // namespace aenv
