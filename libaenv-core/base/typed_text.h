#pragma once

// Text that a person typed and an editor saved.

#include <string>
#include <string_view>

namespace aenv {

// Returns a text file's contents as UTF-8 with LF line ends and no byte order mark. The file must be UTF-8,
// or UTF-16 with a byte order mark. A NUL byte or invalid UTF-16 is kDamaged. `what` names the file.
std::string decode_typed_text(std::string_view bytes, std::string_view what);

}  // namespace aenv
