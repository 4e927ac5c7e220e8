#include "storage/layer/uuid.h"

#include "base/random.h"
#include "base/text.h"
#include "base/uuid.h"

namespace aenv::layer {

Uuid Uuid::random() { return parse(random_hex(32)); }

Uuid Uuid::parse(std::string_view text) {
  std::string digits = to_lower(text);
  std::erase(digits, '-');
  Uuid uuid;
  if (digits.size() != 2 * uuid.bytes_.size() || !is_lower_hex(digits)) return uuid;
  for (size_t i = 0; i < uuid.bytes_.size(); ++i) {
    uuid.bytes_[i] = static_cast<std::byte>(parse_unsigned(digits.substr(2 * i, 2), 16).value_or(0));
  }
  return uuid;
}

std::string Uuid::to_string() const { return format_uuid(to_hex(bytes_)); }

}  // namespace aenv::layer
