#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"

namespace aenv::net {

// Takes big-endian fields off the front of a guest's message. Past the message's end, numbers read as 0 and
// strings as empty, and `ok` turns false.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(size_t count) {
    ok_ = ok_ && count <= rest_.size();
    const std::string_view taken = ok_ ? rest_.substr(0, count) : std::string_view();
    rest_.remove_prefix(ok_ ? count : rest_.size());
    return taken;
  }
  size_t number(size_t width_bytes) {
    size_t value = 0;
    for (const char byte : take(width_bytes)) value = value << 8 | static_cast<unsigned char>(byte);
    return value;
  }
  // Reads a length of this width, and then takes that many bytes.
  std::string_view counted(size_t width_bytes) { return take(number(width_bytes)); }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] size_t left() const { return rest_.size(); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

// Appends a big-endian field to a message.
inline void put_number(std::string& message, size_t value, size_t width_bytes) {
  while (width_bytes-- > 0) message += static_cast<char>(value >> 8 * width_bytes);
}

}  // namespace aenv::net
