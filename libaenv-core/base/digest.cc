#include "base/digest.h"

#include "base/error.h"
#include "base/text.h"

namespace aenv {
namespace {

// gc and listings parse several digests for each record, so a table gives each digit's value.
constexpr uint8_t kNotADigit = 0xff;
constexpr auto kDigitValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kNotADigit);
  uint8_t value = 0;
  for (const char digit : std::string_view("0123456789abcdef"))
    values[static_cast<unsigned char>(digit)] = value++;
  return values;
}();

}  // namespace

Digest Digest::parse(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  if (text.starts_with(kPrefix)) {
    if (const auto digest = from_hex(text.substr(kPrefix.size()))) return *digest;
  }
  fail(ErrorCode::kDamaged, "'{}' is not a SHA-256 digest", text.substr(0, 160));
}

std::optional<Digest> Digest::from_hex(std::string_view hex) {
  Bytes bytes{};
  if (hex.size() != bytes.size() * 2) return std::nullopt;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const unsigned high = kDigitValues[static_cast<unsigned char>(hex[2 * i])];
    const unsigned low = kDigitValues[static_cast<unsigned char>(hex[2 * i + 1])];
    if (high == kNotADigit || low == kNotADigit) return std::nullopt;
    bytes[i] = static_cast<std::byte>(high << 4 | low);
  }
  return Digest(bytes);
}

std::string Digest::hex() const { return to_hex(bytes_); }

}  // namespace aenv
