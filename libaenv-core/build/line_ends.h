#pragma once

#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace aenv::build {

// Throws kDamaged if carriage returns alone end the lines of a file. It would be read as one line, and an
// ignore file would then leave nothing out.
inline void check_line_ends(std::string_view text, std::string_view file_name) {
  const std::string_view content = trim(text);
  if (content.find('\n') == std::string_view::npos && content.find('\r') != std::string_view::npos)
    fail(ErrorCode::kDamaged, "{} ends its lines with CR alone; save it with LF or CRLF", file_name);
}

}  // namespace aenv::build
