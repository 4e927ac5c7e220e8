#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Parsers for the three wildcard syntaxes of a Dockerfile. They produce the tokens that build/matcher.h
// matches. A pattern that is malformed or too long is kDamaged.
namespace aenv::build {

// These convert UTF-8 to code points and back. Each invalid byte becomes a character of its own, so it
// survives the round trip.
std::u32string to_characters(std::string_view text);
std::string to_bytes(std::u32string_view characters);

struct Token {
  enum class Kind : uint8_t {
    kLiteral,   // `character`
    kSet,       // one character within `ranges`, or if `negated` outside them
    kRun,       // any number of characters other than `character`
    kAnything,  // any number of any characters
    kFolders,   // nothing, or anything that ends with a slash
  };

  Kind kind = Kind::kLiteral;
  char32_t character = 0;
  bool negated = false;
  std::u32string ranges;  // pairs of characters: the first and last of each range

  auto operator<=>(const Token&) const = default;
};
using Pattern = std::vector<Token>;

// Parses the pattern of ${NAME#PATTERN}. Its wildcards are "*" and "?", which do not match a newline.
Pattern parse_variable_pattern(std::string_view text);
// Parses one path component of a COPY's source. It has "*", "?" and sets such as [a-z] and [^0-9].
Pattern parse_name_pattern(std::string_view text);
// Parses a pattern of an ignore file. It has the wildcards of a name pattern, and also "**" and classes such
// as [[:digit:]].
Pattern parse_path_pattern(std::string_view text);

// Whether the text has a "*", "?" or "[" that no backslash escapes.
bool has_wildcard(std::string_view text);

}  // namespace aenv::build
