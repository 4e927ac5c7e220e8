#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"

namespace aenv::cli {

// The command's own options, and those that all commands have.
std::vector<Option> options_of(const Command& command);
// Returns the option with this short or long name, or null if there is none or it takes no value.
const Option* find_valued_option(const std::vector<Option>& options, std::string_view name);
const Command* find_subcommand(const Command& command, std::string_view name);

class Parser {
 public:
  explicit Parser(const Command& program) : chosen_(&program), title_(program.name) {}

  // Returns nullopt if it has printed the help or the version instead. Throws kUsage for a bad command line.
  std::optional<Args> parse(std::vector<std::string> words);
  // The innermost subcommand that parsing has reached, even if parsing then failed.
  [[nodiscard]] const Command& chosen() const { return *chosen_; }

 private:
  void choose_subcommand(std::vector<std::string>& words);
  std::vector<std::string> take_options(const std::vector<std::string>& words, Args& args) const;
  void assign_operands(const std::vector<std::string>& words, Args& args) const;
  [[noreturn]] void refuse(std::string_view mistake) const;

  const Command* chosen_;
  std::string title_;  // "aenv-vm exec"
};

}  // namespace aenv::cli
