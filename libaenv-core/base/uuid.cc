#include "base/uuid.h"

#include "base/format.h"
#include "base/text.h"

namespace aenv {

std::string format_uuid(std::string_view hex) {
  return fmt::format("{}-{}-{}-{}-{}", hex.substr(0, 8), hex.substr(8, 4), hex.substr(12, 4),
                     hex.substr(16, 4), hex.substr(20, 12));
}

bool is_uuid(std::string_view text) {
  std::string hex(text);
  std::erase(hex, '-');
  return hex.size() == 32 && is_lower_hex(hex) && format_uuid(hex) == text;
}

}  // namespace aenv
