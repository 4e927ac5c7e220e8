#include "cli/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/spelling.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/help.h"
#include "cli/output.h"

namespace aenv::cli {
namespace {

std::string key_of(const Option& option) { return option.names.substr(option.names.find("--") + 2); }
bool looks_like_option(const std::string& word) { return word.size() > 1 && word[0] == '-'; }
bool is_required(const Operand& operand) {
  return operand.arity == Arity::kOne || operand.arity == Arity::kOneOrMore;
}

// Returns " (did you mean ...?)", or an empty string if no known word is close to the typed one.
std::string suggestion(std::string_view typed, const std::vector<std::string_view>& known) {
  const std::string_view closest = closest_word(typed, known);
  return closest.empty() ? "" : fmt::format(" (did you mean '{}'?)", closest);
}

// Detects a word such as "-abc" with very many flags. CLI11 copies the rest of the word for each flag, so
// parsing that word would take quadratic time.
bool has_too_many_flags(std::string_view word, const std::vector<Option>& options) {
  constexpr size_t kMaxFlagsInWord = 100;
  return word.size() > kMaxFlagsInWord + 1 && word[0] == '-' && word[1] != '-' &&
         std::ranges::none_of(word.substr(1, kMaxFlagsInWord), [&](char letter) {
           return find_valued_option(options, std::string{'-', letter}) != nullptr;
         });
}

// Splits "--name=" into "--name" and an empty word. Otherwise CLI11 would take the next word as the value.
std::vector<std::string> split_empty_values(const std::vector<std::string>& words,
                                            const std::vector<Option>& options) {
  std::vector<std::string> result;
  for (const std::string& word : words) {
    const bool is_value = !result.empty() && find_valued_option(options, result.back()) != nullptr;
    if (!is_value && has_too_many_flags(word, options))
      fail(ErrorCode::kUsage, "'{:.20}...' has too many letters to be options", word);
    const std::string name = word.substr(0, word.size() - 1);
    if (!is_value && word.starts_with("--") && word.ends_with('=') &&
        find_valued_option(options, name) != nullptr) {
      result.insert(result.end(), {name, ""});
    } else {
      result.push_back(word);
    }
  }
  return result;
}

}  // namespace

const Option* find_valued_option(const std::vector<Option>& options, std::string_view name) {
  for (const Option& option : options) {
    const auto names = split(option.names, ',');
    if (!option.value_name.empty() && std::find(names.begin(), names.end(), name) != names.end())
      return &option;
  }
  return nullptr;
}

std::vector<Option> options_of(const Command& command) {
  return command.options +
         std::vector<Option>{{"--state-dir", "DIR", "where everything is kept; else AENV_STATE_DIR", kFiles},
                             {"-h,--help", "", "show this help"},
                             {"--version", "", "show the version"}};
}

const Command* find_subcommand(const Command& command, std::string_view name) {
  for (const Command& subcommand : command.subcommands) {
    if (subcommand.name == name) return &subcommand;
  }
  return nullptr;
}

std::optional<Args> Parser::parse(std::vector<std::string> words) {
  choose_subcommand(words);
  Args args;
  if (chosen_->passes_words_on) {
    args.command_ = std::move(words);
    return args;
  }
  const auto separator = std::find(words.begin(), words.end(), "--");
  std::vector<std::string> operands = take_options({words.begin(), separator}, args);
  if (args.flag("help") || args.flag("version")) {
    print(args.flag("help") ? help_text(title_, *chosen_) : fmt::format("aenv {}\n", kVersion));
    return std::nullopt;
  }
  if (!chosen_->run) refuse("no subcommand given");
  if (separator != words.end()) {
    auto& rest = chosen_->takes_command ? args.command_ : operands;
    rest.insert(rest.end(), separator + 1, words.end());
  }
  assign_operands(operands, args);
  return args;
}

void Parser::choose_subcommand(std::vector<std::string>& words) {
  for (size_t at = 0; at < words.size() && !chosen_->subcommands.empty();) {
    if (looks_like_option(words[at])) {
      at += words[at] == "--state-dir" ? 2U : 1U;
      continue;
    }
    if (words[at] == "help") {
      words[at] = "--help";
      continue;
    }
    const Command* subcommand = find_subcommand(*chosen_, words[at]);
    if (subcommand == nullptr) {
      std::vector<std::string_view> names;
      for (const Command& known : chosen_->subcommands) names.emplace_back(known.name);
      refuse(fmt::format("unknown subcommand '{}'{}", words[at], suggestion(words[at], names)));
    }
    chosen_ = subcommand;
    title_ += " " + subcommand->name;
    words.erase(words.begin() + static_cast<ptrdiff_t>(at));
  }
}

// Stores the options in `args`, and returns the operands. Operands are not declared to CLI11, because it
// would read a word such as "[a,b]" as a list.
std::vector<std::string> Parser::take_options(const std::vector<std::string>& words, Args& args) const {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  const std::vector<Option> options = options_of(*chosen_);
  std::vector<const CLI::Option*> parsed;
  for (const Option& option : options) {
    CLI::Option* added = option.value_name.empty()
                             ? app.add_flag(option.names)->disable_flag_override()
                             : app.add_option(option.names)->type_name(option.value_name);
    parsed.push_back(added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll));
  }
  std::vector<std::string> reversed = split_empty_values(words, options);
  std::reverse(reversed.begin(), reversed.end());
  try {
    app.parse(reversed);
  } catch (const CLI::ParseError& error) {
    refuse(error.what());
  }
  for (size_t i = 0; i < options.size(); ++i) {
    if (parsed[i]->count() > 0) args.words_[key_of(options[i])] = parsed[i]->results();
  }
  std::vector<std::string> operands = app.remaining();
  for (const std::string& word : operands) {
    if (!looks_like_option(word)) continue;
    std::vector<std::string_view> names;
    for (const Option& option : options) names.push_back(split(option.names, ',').back());
    std::string hint = word.starts_with("--") ? suggestion(word.substr(0, word.find('=')), names) : "";
    if (hint.empty() && chosen_->takes_command) hint = " (put -- before the guest's command)";
    refuse(fmt::format("unknown option '{}'{}", word, hint));
  }
  return operands;
}

void Parser::assign_operands(const std::vector<std::string>& words, Args& args) const {
  const std::vector<Operand>& operands = chosen_->operands;
  auto word = words.begin();
  for (auto operand = operands.begin(); operand != operands.end(); ++operand) {
    const ptrdiff_t spare = (words.end() - word) - std::count_if(operand + 1, operands.end(), is_required);
    const bool several = operand->arity == Arity::kOneOrMore || operand->arity == Arity::kAny;
    if (is_required(*operand) && word == words.end()) refuse(operand->name + " is missing");
    const ptrdiff_t min = is_required(*operand) ? 1 : 0;
    const ptrdiff_t count = std::max(min, several ? spare : std::min<ptrdiff_t>(spare, 1));
    if (count > 0) args.words_[operand->name].assign(word, word + count);
    word += count;
  }
  if (word == words.end()) return;
  // Surplus words are not taken as the guest's command, because without "--" one of that command's options
  // may already have been parsed as one of ours.
  refuse(fmt::format("unexpected argument '{}'{}", *word,
                     chosen_->takes_command ? " (put -- before the guest's command)" : ""));
}

void Parser::refuse(std::string_view mistake) const {
  fail(ErrorCode::kUsage, "{}; see `{} --help`", mistake, title_);
}

}  // namespace aenv::cli
