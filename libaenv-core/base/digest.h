#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace aenv {

// A SHA-256 value. The functions that compute digests are in sha256.h.
class Digest {
 public:
  using Bytes = std::array<std::byte, 32>;

  Digest() = default;
  explicit Digest(const Bytes& bytes) : bytes_(bytes) {}
  // Parses "sha256:" followed by 64 lower-case hex digits; anything else is kDamaged.
  static Digest parse(std::string_view text);
  static std::optional<Digest> from_hex(std::string_view hex);

  [[nodiscard]] const Bytes& bytes() const { return bytes_; }
  [[nodiscard]] std::string hex() const;
  [[nodiscard]] std::string short_hex() const { return hex().substr(0, 12); }
  [[nodiscard]] std::string to_string() const { return "sha256:" + hex(); }

  auto operator<=>(const Digest&) const = default;

 private:
  Bytes bytes_{};
};

}  // namespace aenv
