#include "build/mode_change.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace aenv::build {
namespace {

// The mode bits that belong to the users "u", "g", "o" or "a". The sticky bit is not among them: see
// `sticky_bit`.
std::optional<mode_t> bits_of_users(std::string_view letters) {
  if (letters.find_first_not_of("ugoa") != std::string_view::npos) return std::nullopt;
  mode_t bits = 0;
  for (const char letter : letters.empty() ? "a" : letters) {
    if (letter == 'u' || letter == 'a') bits |= S_ISUID | S_IRWXU;
    if (letter == 'g' || letter == 'a') bits |= S_ISGID | S_IRWXG;
    if (letter == 'o' || letter == 'a') bits |= S_IRWXO;
  }
  return bits;
}

// Returns the sticky bit if a clause for these users can change it. As in BSD's chmod(1), which BuildKit
// follows, "t" takes effect unless the clause is for "o" alone, and "=" does not clear the bit.
mode_t sticky_bit(mode_t users) { return users == S_IRWXO ? 0 : S_ISVTX; }

// The mode bits that letters such as "rwx" stand for, for all three classes of user. A lone "u", "g" or "o"
// stands for the permissions that this class has in `mode`.
std::optional<mode_t> bits_of_rights(std::string_view letters, mode_t mode, bool is_executable) {
  if (letters == "u" || letters == "g" || letters == "o")
    return ((mode >> (3 * std::string_view("ogu").find(letters))) & S_IRWXO) * 0111;
  if (letters.find_first_not_of("rwxXst") != std::string_view::npos) return std::nullopt;
  mode_t bits = 0;
  for (const char letter : letters) {
    if (letter == 'r') bits |= 0444;
    if (letter == 'w') bits |= 0222;
    if (letter == 'x' || (letter == 'X' && is_executable)) bits |= 0111;
    if (letter == 's') bits |= S_ISUID | S_ISGID;
    if (letter == 't') bits |= S_ISVTX;
  }
  return bits;
}

std::optional<mode_t> parse_octal(std::string_view text) {
  const auto octal = parse_unsigned(text, 8);
  return octal && *octal <= ALLPERMS ? std::optional(static_cast<mode_t>(*octal)) : std::nullopt;
}

std::optional<mode_t> changed(mode_t mode, std::string_view text) {
  constexpr std::string_view kOperators = "+-=";
  if (const auto octal = parse_octal(text)) return (mode & S_IFMT) | *octal;
  // "X" looks at the mode before any clause is applied, so that "a-x,a+X" leaves a program executable.
  const bool is_executable = S_ISDIR(mode) || (mode & 0111) != 0;
  for (const std::string_view clause : split(text, ',')) {
    size_t at = clause.find_first_of(kOperators);
    const auto users = bits_of_users(clause.substr(0, at));
    if (!users || at == std::string_view::npos) return std::nullopt;
    while (at < clause.size()) {
      const size_t end = std::min(clause.find_first_of(kOperators, at + 1), clause.size());
      const bool removes = clause[at] == '-';
      const auto rights = bits_of_rights(clause.substr(at + 1, end - at - 1), mode, is_executable || removes);
      if (!rights) return std::nullopt;
      const mode_t bits = *rights & (*users | sticky_bit(*users));
      if (clause[at] == '=') mode &= ~*users;
      mode = removes ? mode & ~bits : mode | bits;
      at = end;
    }
  }
  return mode;
}

}  // namespace

ModeChange::ModeChange(std::string text) : text_(std::move(text)) {
  if (!changed(S_IFREG, text_)) fail(ErrorCode::kDamaged, "'{}' is not a mode such as 755 or u+x", text_);
}

std::optional<mode_t> ModeChange::octal() const { return parse_octal(text_); }

mode_t ModeChange::apply(mode_t mode) const { return changed(mode, text_).value_or(mode); }

}  // namespace aenv::build
