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
// Takes any letter case. An unknown word is kDamaged.
Keyword parse_keyword(std::string_view word);
std::string_view to_string(Keyword keyword);
// The flags that a keyword takes, without their dashes. Flags that we cannot carry out are refused only in a
// stage that the build needs.
std::span<const std::string_view> flags_of(Keyword keyword);

struct Flag {
  std::string name;
  std::optional<std::string> value;  // as typed, with its quotes
};

struct HereDocument {
  std::string name;
  std::string content;
  bool expands = true;  // its name was not quoted
};

struct Instruction {
  Keyword keyword = Keyword::kRun;
  std::string place;  // for errors: "Dockerfile line 3"
  std::vector<Flag> flags;
  std::string arguments;  // not yet expanded
  std::vector<HereDocument> documents;
  bool stops_at_failure = false;  // a RUN of several lines in a template

  // `text` is all that follows the keyword. A flag that the keyword does not take is kDamaged.
  static Instruction parse(Keyword keyword, std::string place, std::string_view text, char escape);

  // Throws kDamaged if the instruction is over a limit, or is so malformed that it fails the build even in a
  // stage that is not needed.
  void check() const;

  // One line for people, which does not depend on where or in what letter case it was written.
  [[nodiscard]] std::string title() const;
};

struct Recipe {
  std::vector<Instruction> instructions;
  char escape = '\\';
};

// The text on one line with single spaces, and cut short if it is long.
std::string to_title(std::string_view text);

// The words of the exec form, a JSON array of strings, if that is what the text is; and back.
std::optional<std::vector<std::string>> parse_exec_form(std::string_view text);
std::string to_exec_form(const std::vector<std::string>& words);

// The first word, which ends at any white space, and the trimmed rest.
std::pair<std::string_view, std::string_view> cut_first_word(std::string_view text);

}  // namespace aenv::build
