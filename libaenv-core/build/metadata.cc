#include "build/metadata.h"

#include "base/error.h"
#include "base/signal_name.h"
#include "base/text.h"
#include "base/units.h"

namespace aenv::build {
namespace {

std::string only_word(const Scope& scope) {
  std::string word = scope.expand(scope.instruction().arguments);
  check_limit(word.size(), kMaxPathBytes, "bytes in a word");
  if (!cut_first_word(word).second.empty())
    fail(ErrorCode::kDamaged, "{} takes one word", to_string(scope.instruction().keyword));
  return word;
}

// Whether the word is a signal's number, or its name in any letter case, with or without "SIG".
bool is_signal(std::string_view word) {
  if (const auto number = parse_unsigned(word)) return *number > 0;
  const std::string name = bare_signal_name(word);
  if (signal_named(name)) return true;
  for (int offset = 1; offset <= 15; ++offset) {
    if (name == fmt::format("rtmin+{}", offset) || (offset < 15 && name == fmt::format("rtmax-{}", offset)))
      return true;
  }
  return name == "rtmin" || name == "rtmax" || name == "cld" || name == "io" || name == "iot";
}

// Adds the ports of a word of the form "[[ADDRESS:]HOST_PORT:]PORT[-PORT][/PROTOCOL]".
void add_ports(std::string_view word, std::set<std::string>& ports, Budget& budget) {
  check_limit(word.size(), kMaxPathBytes, "bytes in a word");
  const size_t slash = word.find('/');
  const std::string protocol = slash >= word.size() - 1 ? "tcp" : to_lower(word.substr(slash + 1));
  const std::vector<std::string_view> ends = split(split(word.substr(0, slash), ':').back(), '-');
  const auto first = parse_unsigned(ends.front());
  const auto last = parse_unsigned(ends.back());
  if (!first || !last || ends.size() > 2 || *first > *last || *last > UINT16_MAX ||
      (protocol != "tcp" && protocol != "udp" && protocol != "sctp")) {
    fail(ErrorCode::kDamaged, "'{}' is not a port such as 80, 53/udp or 8000-8010", word);
  }
  budget.spend((*last - *first + 1) * Budget::kEntryUnits);
  for (uint64_t port = *first; port <= *last; ++port) ports.insert(fmt::format("{}/{}", port, protocol));
}

void expose(const Scope& scope, std::set<std::string>& ports) {
  // One variable may expand to several ports, separated by spaces.
  for (const std::string& text : scope.words()) {
    for (std::string_view rest = text; !cut_first_word(rest).first.empty();
         rest = cut_first_word(rest).second)
      add_ports(cut_first_word(rest).first, ports, scope.budget());
  }
}

Healthcheck parse_healthcheck(const Scope& scope) {
  const auto [kind, command] = cut_first_word(scope.instruction().arguments);
  if (to_lower(kind) == "none" && command.empty()) return {.test = {"NONE"}};
  const auto listed = parse_exec_form(command);
  if (to_lower(kind) != "cmd" || command.empty() || (listed && listed->empty())) {
    fail(ErrorCode::kDamaged, "write HEALTHCHECK [FLAGS] CMD COMMAND, or HEALTHCHECK NONE");
  }
  const auto duration = [&](std::string_view name) {
    return with_context(fmt::format("--{}", name),
                        [&] { return parse_duration(scope.flag(name).value_or("0")); });
  };
  Healthcheck check{.test = listed.value_or(std::vector{std::string(command)}),
                    .interval = duration("interval"),
                    .timeout = duration("timeout"),
                    .start_period = duration("start-period"),
                    .start_interval = duration("start-interval"),
                    .retries = with_context("--retries", [&] {
                      return parse_count(scope.flag("retries").value_or("0"), 0, INT32_MAX);
                    })};
  check.test.insert(check.test.begin(), listed ? "CMD" : "CMD-SHELL");
  return check;
}

// The instruction after ONBUILD as it was written, with its here-documents.
std::string read_trigger(const Instruction& instruction) {
  const Keyword keyword = parse_keyword(cut_first_word(instruction.arguments).first);
  if (keyword == Keyword::kOnbuild || keyword == Keyword::kFrom || keyword == Keyword::kMaintainer)
    fail(ErrorCode::kDamaged, "{} cannot follow ONBUILD", to_string(keyword));
  std::string text = instruction.arguments;
  for (const HereDocument& document : instruction.documents) text += "\n" + document.content + document.name;
  return text;
}

}  // namespace

std::vector<std::string> read_volumes(const Scope& scope) {
  std::vector<std::string> paths = scope.words();
  for (std::string& path : paths) {
    path = std::string(trim(path));
    if (path.empty()) fail(ErrorCode::kDamaged, "a volume's path is empty");
  }
  return paths;
}

void apply_metadata(const Scope& scope, ImageSettings& settings) {
  const std::string& text = scope.instruction().arguments;
  store::CommandDefaults& defaults = settings.defaults;
  switch (scope.instruction().keyword) {
    case Keyword::kCmd:
      defaults.cmd = settings.command_for(text);
      scope.budget().spend(cost_of(defaults.cmd));
      break;
    case Keyword::kEntrypoint:
      defaults.entrypoint = settings.command_for(text);
      scope.budget().spend(cost_of(defaults.entrypoint));
      if (defaults.entrypoint == std::vector<std::string>{""}) defaults.entrypoint.clear();
      break;
    case Keyword::kExpose:
      expose(scope, settings.ports);
      break;
    case Keyword::kHealthcheck:
      settings.healthcheck = parse_healthcheck(scope);
      break;
    case Keyword::kLabel:
      for (const auto& [name, value] : scope.pairs()) settings.labels[name] = value;
      break;
    case Keyword::kMaintainer:
      settings.author = text;
      break;
    case Keyword::kOnbuild:
      settings.triggers.push_back(read_trigger(scope.instruction()));
      break;
    case Keyword::kShell:
      settings.shell = parse_exec_form(text).value_or(std::vector<std::string>());
      if (settings.shell.empty())
        fail(ErrorCode::kDamaged, R"(SHELL takes a list such as ["/bin/bash", "-c"])");
      break;
    case Keyword::kStopSignal:
      settings.stop_signal = only_word(scope);
      if (!is_signal(settings.stop_signal))
        fail(ErrorCode::kDamaged, "'{}' is not a signal such as SIGTERM or 15", settings.stop_signal);
      break;
    case Keyword::kUser:
      defaults.user = only_word(scope);
      break;
    default:
      break;
  }
}

}  // namespace aenv::build
