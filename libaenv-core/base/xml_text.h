#pragma once

// Escaping for XML that we write. The text must be UTF-8 with no control characters but tabs and line ends:
// `printable` in base/text.h makes it so.

#include <string>
#include <string_view>

namespace aenv {

// Escapes text for use as the contents of an element.
std::string escape_xml_text(std::string_view text);
// Escapes double quotes as well, so the result is also safe in an attribute's value.
std::string escape_xml_attribute(std::string_view text);

}  // namespace aenv
