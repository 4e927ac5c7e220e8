#include "cli/completion.h"

#include <algorithm>

#include "base/process.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/parser.h"
#include "cli/remote.h"
#include "client/remote_service.h"

namespace aenv::cli {
namespace {

// Where in the command line the word being typed stands.
struct Position {
  const Command* command;
  std::optional<Completion> awaited_value;
  size_t operands = 0;
  bool options_ended = false;
  std::optional<Path> state_dir;
  std::vector<std::string> passed_on;
};

Position locate(const Command& program, std::span<const std::string> typed) {
  Position at{.command = &program};
  for (size_t i = 0; i < typed.size(); ++i) {
    const std::string& word = typed[i];
    if (at.command->passes_words_on) {
      at.passed_on.push_back(word);
    } else if (at.awaited_value) {
      if (typed[i - 1] == "--state-dir") at.state_dir = word;
      at.awaited_value.reset();
    } else if (word == "--" && !at.options_ended) {
      at.options_ended = true;
    } else if (word.starts_with('-') && !at.options_ended) {
      if (word.starts_with("--state-dir=")) at.state_dir = word.substr(word.find('=') + 1);
      const std::vector<Option> options = options_of(*at.command);
      const Option* option = find_valued_option(options, word);
      if (option != nullptr) at.awaited_value = option->completion;
    } else if (const Command* subcommand = find_subcommand(*at.command, word)) {
      at.command = subcommand;
    } else {
      ++at.operands;
    }
  }
  return at;
}

Completion completion_at(const Position& at, std::string_view current) {
  if (at.awaited_value) return *at.awaited_value;
  if (at.options_ended && at.command->takes_command) return {};
  Completion completion;
  if (current.starts_with('-') && !at.options_ended) {
    for (const Option& option : options_of(*at.command))
      completion.words.emplace_back(split(option.names, ',').back());
    return completion;
  }
  for (const Command& subcommand : at.command->subcommands) completion.words.push_back(subcommand.name);
  for (size_t i = 0; i < at.command->operands.size(); ++i) {
    const Operand& operand = at.command->operands[i];
    if (i == at.operands || operand.arity == Arity::kOneOrMore || operand.arity == Arity::kAny) {
      return operand.completion;
    }
  }
  return completion;
}

// Returns the names and short IDs of the records in `folders`. It does not open the records, so it stays
// quick however many there are.
std::vector<std::string> refs_in(const store::Store& store, const std::vector<Path>& folders) {
  std::vector<std::string> words;
  std::vector<std::string> ids;
  for (const Path& folder : folders) {
    for (const std::string& file_name : list_directory(folder)) ids.push_back(file_name.substr(0, 64));
  }
  std::sort(ids.begin(), ids.end());
  for (const std::string& file_name : list_directory(store.names())) {
    const std::string id = read_file_if_exists(store.names() / file_name).value_or("").substr(0, 64);
    if (std::binary_search(ids.begin(), ids.end(), id)) words.push_back(percent_decode(file_name));
  }
  for (const std::string& id : ids) words.push_back(id.substr(0, 12));
  return words;
}

std::vector<std::string> names_on_server() {
  std::vector<std::string> words;
  for (const auto& [id, names] : server_for_completion()->list_names()) {
    for (const std::string& name : names) words.push_back(printable(name));
  }
  return words;
}

std::vector<std::string> all_refs_in(const store::Store& store) {
  return refs_in(store, {store.images(), store.snapshots()});
}

std::vector<std::string> look_up_words(const Command& program, const Position& at,
                                       const Completion& completion) {
  if (!completion.from_store) return {};
  if (!at.state_dir && goes_to_server(program)) {
    return completion.from_server ? completion.from_server() : std::vector<std::string>();
  }
  const Path root = store::Store::locate(at.state_dir);
  return path_exists(root / "format") ? completion.from_store(store::Store::open(root))
                                      : std::vector<std::string>();
}

}  // namespace

std::unique_ptr<service::VmService> server_for_completion() {
  return std::make_unique<client::RemoteService>(client::chosen_login(), std::chrono::seconds(1));
}

Completion complete_refs() { return {.from_store = all_refs_in, .from_server = names_on_server}; }

Completion complete_snapshots() {
  return {.from_store = [](const store::Store& store) { return refs_in(store, {store.snapshots()}); },
          .from_server = names_on_server};
}

Completion complete_stack() { return {.files = true, .from_store = all_refs_in}; }

void print_completions(const Command& program, const std::vector<std::string>& words) {
  const std::string current = words.empty() ? "" : words.back();
  Position at = locate(program, std::span(words).first(words.empty() ? 0 : words.size() - 1));
  try {
    if (at.command->passes_words_on) {
      std::vector<std::string> arguments{"__complete"};
      if (at.state_dir) arguments.insert(arguments.end(), {"--state-dir", *at.state_dir});
      arguments.insert(arguments.end(), at.passed_on.begin(), at.passed_on.end());
      arguments.push_back(current);
      if (const auto other = find_companion(program.name + "-" + at.command->name))
        replace_process(*other, arguments);
      print_line(":files");
      return;
    }
    // "--option=VALUE" is one word, so each completion of VALUE must begin with "--option=".
    const std::string lead = current.starts_with("--") ? current.substr(0, current.find('=') + 1) : "";
    if (!lead.empty() && !at.options_ended) {
      const std::vector<Option> options = options_of(*at.command);
      const Option* option = find_valued_option(options, lead.substr(0, lead.size() - 1));
      if (option != nullptr) at.awaited_value = option->completion;
    }
    Completion completion = completion_at(at, current);
    if (completion.files) print_line(":files");
    for (std::string& word : look_up_words(program, at, completion))
      completion.words.push_back(std::move(word));
    for (const std::string& word : completion.words) {
      if ((lead + word).starts_with(current)) print_line(lead + word);
    }
  } catch (const std::exception&) {
    // Errors are ignored, because a message would appear in the middle of the line that the user is typing.
  }
}

}  // namespace aenv::cli
