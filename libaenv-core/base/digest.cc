#include "base/digest.h"

#include "base/error.h"
#include "base/text.h"

namespace aenv {

Digest Digest::parse(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  if (text.starts_with(kPrefix)) {
    if (const auto digest = from_hex(text.substr(kPrefix.size()))) return *digest;
  }
  fail(ErrorCode::kDamaged, "'{}' is not a SHA-256 digest", text.substr(0, 160));
}

std::optional<Digest> Digest::from_hex(std::string_view hex) {
  Bytes bytes{};
  if (hex.size() != bytes.size() * 2 || !is_lower_hex(hex)) return std::nullopt;
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>(*parse_unsigned(hex.substr(2 * i, 2), 16));
  }
  return Digest(bytes);
}

std::string Digest::hex() const { return to_hex(bytes_); }

}  // namespace aenv
