#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace aenv::layer {

// A layer's UUID. All zeros, the default, means none.
class Uuid {
 public:
  static Uuid random();
  // Parses 32 hex digits in either case, with or without dashes. Any other text gives the all-zero UUID.
  static Uuid parse(std::string_view text);

  [[nodiscard]] bool is_none() const { return *this == Uuid(); }
  // Formats the UUID as groups of 8-4-4-4-12 hex digits, in lower case.
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Uuid&) const = default;

 private:
  std::array<std::byte, 16> bytes_{};
};

}  // namespace aenv::layer
