#include "build/words.h"

#include <cctype>
#include <clocale>
#include <cwctype>
#include <optional>

#include "base/error.h"
#include "build/pattern.h"
#include "build/substitution.h"

namespace aenv::build {
namespace {

// As in a shell, each of these characters is a complete variable name, as in "$?". In a build those variables
// are never set.
constexpr std::string_view kSpecialNames = "@*#?-$!";
constexpr size_t kMaxCharacterBytes = 4;

bool is_space(char letter) { return std::isspace(static_cast<unsigned char>(letter)) != 0; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Returns the length in bytes of the text's first character if that is a Unicode letter, a digit or an
// underscore, and otherwise 0.
size_t name_character_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto byte = static_cast<unsigned char>(text.front());
  if (byte < 0x80) return byte == '_' || std::isalnum(byte) != 0 ? 1 : 0;
  static const locale_t kUnicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const std::u32string first = to_characters(text.substr(0, kMaxCharacterBytes)).substr(0, 1);
  return kUnicode != nullptr && ::iswalnum_l(first[0], kUnicode) != 0 ? to_bytes(first).size() : 0;
}

// Expands one word. It recurses for what stands within "${" and "}", at most kMaxNesting deep.
class Expander {
 public:
  enum class Quotes { kSpecial, kOrdinary };

  Expander(std::string_view text, const Variables& variables, char escape, Quotes quotes, Budget& budget)
      : rest_(text), variables_(variables), escape_(escape), quotes_(quotes), budget_(budget) {
    budget_.spend(text.size());
  }

  std::string read_all() { return read(Escapes::kRemoved, {}); }

 private:
  // Escapes are kept in a pattern, because the pattern parser interprets them. BuildKit keeps them in a
  // replacement too.
  enum class Escapes { kRemoved, kKept };

  // Reads and expands text up to the first character in `stops`, or to the end. The stop character is not
  // consumed.
  std::string read(Escapes escapes, std::string_view stops) {
    std::string result;
    while (!rest_.empty() && stops.find(rest_.front()) == std::string_view::npos) {
      const char letter = take();
      if (letter == '$') {
        append(result, read_variable());
      } else if (quotes_ == Quotes::kSpecial && (letter == '\'' || letter == '"')) {
        append(result, read_quoted(letter, escapes));
      } else if (letter != escape_) {
        result += letter;
      } else if (!rest_.empty()) {
        if (escapes == Escapes::kKept) result += letter;
        result += take();
      }
    }
    return result;
  }

  void append(std::string& result, std::string_view more) {
    check_limit(result.size() + more.size(), kMaxExpandedBytes, "bytes in an expanded value");
    budget_.spend(more.size());
    result += more;
  }

  char take() {
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }
  [[nodiscard]] bool comes_next(std::string_view letters) const {
    return !rest_.empty() && letters.find(rest_.front()) != std::string_view::npos;
  }
  bool skip(char letter) { return rest_.starts_with(letter) && take() == letter; }

  std::string read_quoted(char quote, Escapes escapes) {
    const std::string escapable{'"', '$', escape_};
    std::string result;
    while (!skip(quote)) {
      if (rest_.empty()) fail(ErrorCode::kDamaged, "a {} is never closed", quote);
      const char letter = take();
      if (quote == '"' && letter == '$') {
        append(result, read_variable());
      } else if (quote == '"' && letter == escape_) {
        if (escapes == Escapes::kKept) result += letter;
        result += comes_next(escapable) ? take() : letter;
      } else {
        result += letter;
      }
    }
    return result;
  }

  std::string_view read_name() {
    size_t length = 0;
    while (length < rest_.size() && is_digit(rest_[length])) ++length;
    if (comes_next(kSpecialNames)) {
      length = 1;
    } else if (length == 0) {
      while (const size_t more = name_character_length(rest_.substr(length))) length += more;
    }
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  std::string read_variable() {
    const bool braced = skip('{');
    const std::string_view name = read_name();
    if (name.empty() && !braced) return "$";
    if (name.empty())
      fail(ErrorCode::kDamaged, "'${{' is not followed by a name; write \\$ for a dollar sign");
    const auto found = variables_.find(name);
    const auto value =
        found == variables_.end() ? std::nullopt : std::optional<std::string_view>(found->second);
    if (!braced || skip('}')) return std::string(value.value_or(""));
    check_limit(++depth_, kMaxNesting, "variables within one another");
    std::string result = rest_.empty() ? "" : read_modified(name, value);
    --depth_;
    if (!skip('}')) fail(ErrorCode::kDamaged, "'${{{}' lacks its '}}'", name);
    return result;
  }

  std::string read_modified(std::string_view name, std::optional<std::string_view> value) {
    const bool colon = skip(':');
    const char modifier = rest_.empty() ? '}' : take();
    if (modifier == '-' || modifier == '+' || modifier == '?') {
      const std::string word = read(Escapes::kRemoved, "}");
      const bool set = value && !(colon && value->empty());
      if (modifier == '+') return set ? word : "";
      if (modifier == '?' && !set)
        fail(ErrorCode::kDamaged, "{}: {}", name, word.empty() ? "has no value" : word);
      return set ? std::string(*value) : word;
    }
    if (colon || (modifier != '#' && modifier != '%' && modifier != '/')) {
      fail(ErrorCode::kDamaged, "'{}{}' cannot follow '${{{}'", colon ? ":" : "", modifier, name);
    }
    const bool doubled = skip(modifier);
    const std::string pattern = read(Escapes::kKept, modifier == '/' ? "/}" : "}");
    if (modifier != '/') {
      return remove_match(value.value_or(""), pattern, modifier == '#' ? End::kFront : End::kBack,
                          doubled ? Extent::kLongest : Extent::kShortest, budget_);
    }
    const std::string replacement = skip('/') ? read(Escapes::kKept, "}") : "";
    return replace_matches(value.value_or(""), pattern, replacement,
                           doubled ? Occurrences::kAll : Occurrences::kFirst, budget_);
  }

  std::string_view rest_;
  const Variables& variables_;
  const char escape_;
  const Quotes quotes_;
  Budget& budget_;
  size_t depth_ = 0;
};

}  // namespace

size_t first_word_length(std::string_view text, char escape) {
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == escape && quote != '\'') {
      ++at;
    } else if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if (letter == '\'' || letter == '"') {
      quote = letter;
    } else if (is_space(letter)) {
      return at;
    }
  }
  return text.size();
}

std::vector<std::string> split_words(std::string_view text, char escape) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const size_t length = first_word_length(text, escape);
    if (length > 0) words.emplace_back(text.substr(0, length));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return words;
}

std::string expand_word(std::string_view text, const Variables& variables, char escape, Budget& budget) {
  return Expander(text, variables, escape, Expander::Quotes::kSpecial, budget).read_all();
}

std::string expand_document(std::string_view text, const Variables& variables, Budget& budget) {
  return Expander(text, variables, '\\', Expander::Quotes::kOrdinary, budget).read_all();
}

std::string unquote_flag(std::string_view text, char escape) {
  std::string value;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == escape) {
      if (++at < text.size()) value += text[at];
    } else if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      value += letter;
    }
  }
  return value;
}

std::string quote_flag(std::string_view text) {
  std::string value;
  for (const char letter : text) {
    if (letter == '\\' || letter == '\'' || letter == '"') value += '\\';
    value += letter;
  }
  return value;
}

std::string quote_word(std::string_view text) {
  std::string word = "\"";
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    const bool is_special_name = rest.starts_with('$') && rest.substr(1, 1).find_first_of(kSpecialNames) == 0;
    if (rest.starts_with("\\$") || rest.starts_with("\\\\")) {
      word += text[at++];
    } else if (text[at] == '"' || text[at] == '\\' || is_special_name) {
      word += '\\';
    }
    word += text[at];
  }
  return word + '"';
}

}  // namespace aenv::build
