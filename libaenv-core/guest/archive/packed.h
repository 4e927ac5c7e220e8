#pragma once

#include <array>
#include <concepts>
#include <string>
#include <string_view>

#include "base/error.h"

// The encoding of listings and plans, which an emulated guest writes quickly. A number takes seven bits to a
// byte, lowest first, with the top bit set in all but its last byte. A text is its length and then its bytes.
namespace aenv::guest {

inline void pack_numbers(std::string& bytes, std::convertible_to<uint64_t> auto... numbers) {
  constexpr size_t kMaxNumberBytes = 10;
  std::array<char, kMaxNumberBytes * sizeof...(numbers)> buffer;
  char* end = buffer.data();
  for (uint64_t number : {static_cast<uint64_t>(numbers)...}) {
    for (; number >= 0x80; number >>= 7) *end++ = static_cast<char>(number | 0x80);
    *end++ = static_cast<char>(number);
  }
  bytes.append(buffer.data(), static_cast<size_t>(end - buffer.data()));
}

inline void pack_number(std::string& bytes, uint64_t number) { pack_numbers(bytes, number); }

inline void pack_text(std::string& bytes, std::string_view text) {
  pack_number(bytes, text.size());
  bytes += text;
}

// Reads those numbers and texts back. Bytes that end early are kDamaged.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  uint64_t number() {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      number |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return number;
    }
    fail_short();
  }

  std::string_view text() {
    const uint64_t size = number();
    if (size > rest_.size()) fail_short();
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return text;
  }

 private:
  [[noreturn]] static void fail_short() { fail(ErrorCode::kDamaged, "the list of files is cut short"); }

  std::string_view rest_;
};

}  // namespace aenv::guest
