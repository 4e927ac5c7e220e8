#pragma once

#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace aenv::build {

// Throws kDamaged if a file's lines end in carriage returns alone. Such a file would be read as a single
// line, so an ignore file would silently exclude nothing.
inline void check_line_ends(std::string_view text, std::string_view file_name) {
  const std::string_view content = trim(text);
  if (content.find('\n') == std::string_view::npos && content.find('\r') != std::string_view::npos)
    fail(ErrorCode::kDamaged, "{} ends its lines with CR alone; save it with LF or CRLF", file_name);
}

}  // namespace aenv::build
