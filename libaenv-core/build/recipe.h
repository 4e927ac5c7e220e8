#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The steps of a build as they were written, whether in a Dockerfile, a template or a request.
namespace aenv::build {

enum class Keyword {
  kAdd,
  kArg,
  kCmd,
  kCopy,
  kEntrypoint,
  kEnv,
  kExpose,
  kFrom,
  kHealthcheck,
  kLabel,
  kMaintainer,
  kOnbuild,
  kRun,
  kShell,
  kStopSignal,
  kUser,
  kVolume,
  kWorkdir,
};
// Parses a keyword in any letter case. An unknown word is kDamaged.
Keyword parse_keyword(std::string_view word);
std::string_view to_string(Keyword keyword);
// The flags that a keyword accepts, without their dashes. The list includes flags that aenv does not
// implement. Those are refused during planning, and only in stages that the build needs.
std::span<const std::string_view> flags_of(Keyword keyword);

struct Flag {
  std::string name;
  std::optional<std::string> value;  // as typed, with its quotes
};

struct HereDocument {
  std::string name;
  std::string content;
  bool expands = true;  // whether variables are expanded, which is so unless the name was quoted
};

struct Instruction {
  Keyword keyword = Keyword::kRun;
  std::string place;  // for errors: "Dockerfile line 3"
  std::vector<Flag> flags;
  std::string arguments;  // not yet expanded
  std::vector<HereDocument> documents;
  bool stops_at_failure = false;  // run with `sh -e`; set for a multi-line RUN in a template

  // `text` is all that follows the keyword. Throws kDamaged for an unknown flag. If the keyword takes no
  // flags at all, "--x" is an ordinary argument.
  static Instruction parse(Keyword keyword, std::string place, std::string_view text, char escape);

  // Throws kDamaged if the instruction is over a limit, or is so malformed that it fails the build even in a
  // stage that is not needed.
  void check() const;

  // A one-line description for people. It does not depend on the instruction's line number or on the letter
  // case of its keyword.
  [[nodiscard]] std::string title() const;
};

struct Recipe {
  std::vector<Instruction> instructions;
  char escape = '\\';
};

// Returns the text on one line with single spaces, truncated if it is long.
std::string to_title(std::string_view text);

// These parse and write the exec form, which is a JSON array of strings. Parsing any other text gives
// nullopt.
std::optional<std::vector<std::string>> parse_exec_form(std::string_view text);
std::string to_exec_form(const std::vector<std::string>& words);

// The first word, which ends at any white space, and the trimmed rest.
std::pair<std::string_view, std::string_view> cut_first_word(std::string_view text);

}  // namespace aenv::build
