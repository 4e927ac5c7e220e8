#include "build/pattern.h"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <cwctype>

#include "base/error.h"
#include "build/limits.h"

namespace aenv::build {
namespace {

namespace utf = boost::locale::utf;

// A byte that is not valid UTF-8 becomes this value plus the byte, which is beyond Unicode's range.
constexpr char32_t kFirstStrayByte = 0x110000;
constexpr char32_t kAsciiCharacters = 128;

enum class Language { kVariable, kName, kPath };

class PatternReader {
 public:
  PatternReader(std::string_view text, Language language)
      : text_(text), characters_(to_characters(text)), rest_(characters_), language_(language) {}

  Pattern read() {
    const char32_t separator = language_ == Language::kVariable ? U'\n' : U'/';
    Pattern pattern;
    while (!rest_.empty()) {
      if (language_ == Language::kPath && skip(U"**")) {
        pattern.push_back({.kind = kind_of_double_star(pattern.empty())});
      } else if (skip(U"*")) {
        pattern.push_back({.kind = Token::Kind::kRun, .character = separator});
      } else if (skip(U"?")) {
        pattern.push_back({.kind = Token::Kind::kSet, .negated = true, .ranges = {separator, separator}});
      } else if (language_ != Language::kVariable && skip(U"[")) {
        pattern.push_back(read_set());
      } else {
        pattern.push_back({.character = read_literal()});
      }
    }
    return pattern;
  }

 private:
  [[noreturn]] void reject(std::string_view reason) const {
    fail(ErrorCode::kDamaged, "the pattern '{}' {}", text_, reason);
  }

  bool skip(std::u32string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  // "**" matches whole folders. It matches any text instead if it ends the pattern, or if it begins the
  // pattern and only plain text follows, as in "**.log".
  Token::Kind kind_of_double_star(bool is_first) {
    const bool before_slash = skip(U"/");
    const bool is_suffix = is_first && !before_slash && rest_.find_first_of(U"*?[]\\") == rest_.npos;
    return rest_.empty() || is_suffix ? Token::Kind::kAnything : Token::Kind::kFolders;
  }

  char32_t read_literal() {
    if (skip(U"\\") && rest_.empty()) reject("ends with a backslash");
    const char32_t character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  Token read_set() {
    Token set{.kind = Token::Kind::kSet, .negated = skip(U"^")};
    while (!skip(U"]")) {
      if (rest_.empty()) reject("lacks a ']'; write [[] for a '['");
      if (language_ == Language::kPath && read_class(set)) continue;
      const char32_t first = read_literal();
      const bool is_range = rest_.size() > 1 && rest_[1] != U']' && skip(U"-");
      set.ranges += {first, is_range ? read_literal() : first};
    }
    if (set.ranges.empty()) reject("has an empty set");
    return set;
  }

  bool read_class(Token& set) {
    constexpr size_t kMaxClassLength = std::string_view("[:xdigit:]").size();
    const size_t end = rest_.substr(0, kMaxClassLength).find(U":]", 2);
    if (!rest_.starts_with(U"[:") || end == rest_.npos) return false;
    const std::wctype_t members = std::wctype(to_bytes(rest_.substr(2, end - 2)).c_str());
    if (members == 0) reject("names an unknown class of characters");
    for (char32_t character = 0; character < kAsciiCharacters; ++character) {
      if (std::iswctype(character, members) == 0) continue;
      if (set.ranges.empty() || set.ranges.back() + 1 != character) set.ranges += {character, character};
      set.ranges.back() = character;
    }
    rest_.remove_prefix(end + 2);
    return true;
  }

  const std::string_view text_;
  const std::u32string characters_;
  std::u32string_view rest_;
  const Language language_;
};

Pattern parse(std::string_view text, Language language) {
  check_limit(text.size(), kMaxPathBytes, "bytes in a pattern");
  return PatternReader(text, language).read();
}

}  // namespace

std::u32string to_characters(std::string_view text) {
  std::u32string characters;
  for (const auto* next = text.begin(); next != text.end();) {
    const auto* start = next;
    const utf::code_point point = utf::utf_traits<char>::decode(next, text.end());
    const bool valid = utf::is_valid_codepoint(point);
    characters += static_cast<char32_t>(valid ? point : kFirstStrayByte + static_cast<unsigned char>(*start));
    if (!valid) next = start + 1;
  }
  return characters;
}

std::string to_bytes(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) {
    if (character >= kFirstStrayByte) {
      text += static_cast<char>(character - kFirstStrayByte);
    } else {
      utf::utf_traits<char>::encode(character, std::back_inserter(text));
    }
  }
  return text;
}

Pattern parse_variable_pattern(std::string_view text) { return parse(text, Language::kVariable); }
Pattern parse_name_pattern(std::string_view text) { return parse(text, Language::kName); }
Pattern parse_path_pattern(std::string_view text) { return parse(text, Language::kPath); }

bool has_wildcard(std::string_view text) {
  for (size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2U : 1U) {
    if (text[at] == '*' || text[at] == '?' || text[at] == '[') return true;
  }
  return false;
}

}  // namespace aenv::build
