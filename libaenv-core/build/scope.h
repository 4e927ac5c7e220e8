#pragma once

#include <functional>

#include "build/image_settings.h"
#include "build/recipe.h"
#include "build/steps.h"
#include "build/words.h"

namespace aenv::build {

// One instruction, with the variables and image settings that are in effect for it.
class Scope {
 public:
  Scope(const Instruction& instruction, char escape, const Variables& variables,
        const ImageSettings& settings, Budget& budget)
      : instruction_(instruction),
        escape_(escape),
        variables_(variables),
        settings_(settings),
        budget_(budget) {}

  [[nodiscard]] const Instruction& instruction() const { return instruction_; }
  [[nodiscard]] const ImageSettings& settings() const { return settings_; }
  [[nodiscard]] const Variables& variables() const { return variables_; }
  [[nodiscard]] Budget& budget() const { return budget_; }

  [[nodiscard]] std::string expand(std::string_view word) const {
    return expand_word(word, variables_, escape_, budget_);
  }
  // These split the arguments into words. `typed_words` leaves them as typed. `words` expands them, and also
  // accepts the exec form.
  [[nodiscard]] std::vector<std::string> typed_words() const {
    return split_words(instruction_.arguments, escape_);
  }
  [[nodiscard]] std::vector<std::string> words() const;
  // Parses and expands arguments of the form "KEY=VALUE...", or of the older form "KEY VALUE".
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> pairs() const;

  // Every value of a flag, unquoted but not expanded.
  [[nodiscard]] std::vector<std::string> typed_flags(std::string_view name) const;
  // Returns a flag's last value, expanded, or nullopt if the flag is missing or expands to nothing.
  [[nodiscard]] std::optional<std::string> flag(std::string_view name) const;
  [[nodiscard]] std::optional<bool> switch_flag(std::string_view name) const;

  // Expands the name of the stage or image that files come from. The result is empty only if `typed` is
  // empty, which means the context. A variable that expands to nothing is kDamaged.
  [[nodiscard]] std::string expand_origin(std::string_view typed) const;

 private:
  const Instruction& instruction_;
  const char escape_;
  const Variables& variables_;
  const ImageSettings& settings_;
  Budget& budget_;
};

// These throw kDamaged for a malformed value. `what` names the value in the message.
bool parse_switch(std::string_view text, std::string_view what);
uint32_t parse_permissions(std::string_view text, std::string_view what);

// Gives the stage that a --from names.
using StageFinder = std::function<StageIndex(const std::string&)>;
// Says whether the build was given the secret with this ID.
using SecretFinder = std::function<bool(const std::string&)>;

RunStep plan_run(const Scope& scope, const StageFinder& find_stage, const SecretFinder& has_secret);
CopyStep plan_copy(const Scope& scope, const StageFinder& find_stage);

}  // namespace aenv::build
