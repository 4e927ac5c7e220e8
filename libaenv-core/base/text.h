#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace aenv {

std::string_view trim(std::string_view text);
// Returns every piece, including empty ones. The pieces point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string to_lower(std::string_view text);

std::string to_hex(ByteView bytes);
bool is_lower_hex(std::string_view text);

// percent_encode writes "%" and every byte that `keep` refuses as "%XX". percent_decode reverses that.
std::string percent_encode(std::string_view bytes, bool (*keep)(unsigned char));
std::string percent_decode(std::string_view encoded);

// Parses a number. Returns nullopt if the text has anything but digits, or the number does not fit.
std::optional<uint64_t> parse_unsigned(std::string_view text, int base = 10);

// Makes text safe to show on one line of a terminal: control characters and bytes that are not UTF-8 become
// escapes.
std::string printable(std::string_view text);

// The last `count` lines that are not blank, trimmed and joined by " | ", for the end of an error message.
std::string last_lines(std::string_view text, size_t count);

// Takes a key or a password that was read from a file, and strips what an editor adds: white space at its
// ends, and UTF-8's byte order mark. The bytes between are not decoded or changed.
inline std::string_view trim_secret(std::string_view bytes) {
  return trim(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
}

}  // namespace aenv
