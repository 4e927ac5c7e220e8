#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The three languages of wildcards in a Dockerfile, read into the tokens that build/matcher.h runs. A pattern
// that is malformed or too long is kDamaged.
namespace aenv::build {

// UTF-8 to characters, and back. A byte that is not UTF-8 is a character of its own, and survives.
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
  std::u32string ranges;  // the first and last character of each

  auto operator<=>(const Token&) const = default;
};
using Pattern = std::vector<Token>;

// As in ${NAME#PATTERN}: "*" and "?", which do not match a newline.
Pattern parse_variable_pattern(std::string_view text);
// For one name in the source of a COPY: also sets, such as [a-z] and [^0-9].
Pattern parse_name_pattern(std::string_view text);
// As in an ignore file: also "**", and classes such as [[:digit:]].
Pattern parse_path_pattern(std::string_view text);

// Whether it has a "*", "?" or "[" that no backslash escapes.
bool has_wildcard(std::string_view text);

}  // namespace aenv::build
