#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/units.h"
#include "base/yaml.h"
#include "build/dockerfile.h"
#include "build/spec.h"
#include "build/words.h"
#include "storage/store/versions.h"

namespace aenv::build {
namespace {

using yaml::KnownKeys;
using yaml::Node;

constexpr auto kKeys = std::to_array<std::string_view>(
    {"name", "keep", "from", "dockerfile", "steps", "cpus", "memory", "disk-size", "drives", "network",
     "build-network", "init", "start-cmd", "start-entrypoint", "ready-cmd", "ready-port", "ready-timeout"});
constexpr auto kNetworkKeys = std::to_array<std::string_view>({"mode", "allow", "deny"});
constexpr auto kDriveKeys = std::to_array<std::string_view>({"from", "path", "read-only"});

// Runs `work`, and adds the node's line to any error.
template <typename Work>
auto at(const Node& node, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    node.reject("{}", error.what());
  }
}

std::string command_of(const Node& node, std::string_view what) {
  return node.is_list() ? to_exec_form(node.texts(what)) : node.text(what);
}

// Writes paths in exec form. Each is quoted first, because a quote is an ordinary character in a template's
// path but is syntax in a Dockerfile's list.
std::string path_list_of(std::vector<std::string> paths) {
  for (std::string& path : paths) path = quote_word(path);
  return to_exec_form(paths);
}

// Quotes a template's value for use as a flag. Two flags skip quote_word: a mount is split into fields before
// it is expanded, and an exclude pattern is never expanded.
std::string flag_value_of(std::string_view flag, const std::string& value) {
  return quote_flag(flag == "mount" || flag == "exclude" ? value : quote_word(value));
}

std::string pairs_of(const Node& map, Keyword keyword) {
  std::vector<std::string> words;
  for (const yaml::Entry& entry : map.entries("a step")) {
    if (entry.name().find('=') != std::string::npos) entry.key.reject("a name cannot hold '='");
    const bool only_declared = keyword == Keyword::kArg && entry.value.is_null();
    words.push_back(only_declared
                        ? entry.name()
                        : quote_word(entry.name()) + "=" + quote_word(entry.value.text(entry.name())));
  }
  return join(words, " ");
}

// Reads a step that is written as a map, with a key for each flag and argument.
Instruction read_long_form(Keyword keyword, const Node& map, const std::string& place) {
  const bool copies = keyword == Keyword::kCopy || keyword == Keyword::kAdd;
  const auto flags = flags_of(keyword);
  std::vector<std::string_view> keys(flags.begin(), flags.end());
  if (copies) keys.insert(keys.end(), {"src", "dest"});
  if (!copies) keys.emplace_back("cmd");
  const KnownKeys fields(map, keys);

  Instruction instruction{.keyword = keyword, .place = place};
  for (const std::string_view flag : flags) {
    const Node* values = fields.find(flag);
    for (const std::string& value : values != nullptr ? values->texts(flag) : std::vector<std::string>()) {
      instruction.flags.push_back({std::string(flag), flag_value_of(flag, value)});
    }
  }
  if (copies) {
    std::vector<std::string> paths = fields.require("src").texts("src");
    paths.push_back(fields.require("dest").text("dest"));
    instruction.arguments = path_list_of(std::move(paths));
  } else {
    if (trim(command_of(fields.require("cmd"), "cmd")).empty()) map.reject("'cmd' is empty");
    instruction.arguments =
        (keyword == Keyword::kHealthcheck ? "CMD " : "") + command_of(fields.require("cmd"), "cmd");
  }
  return instruction;
}

Instruction read_instruction(Keyword keyword, const Node& value, const std::string& place) {
  const std::string what = to_lower(to_string(keyword));
  const auto is_one_of = [&](std::initializer_list<Keyword> keywords) {
    return std::ranges::count(keywords, keyword) > 0;
  };
  if (value.is_map() && is_one_of({Keyword::kRun, Keyword::kCopy, Keyword::kAdd, Keyword::kHealthcheck})) {
    return read_long_form(keyword, value, place);
  }
  const bool takes_list =
      is_one_of({Keyword::kRun, Keyword::kCmd, Keyword::kEntrypoint, Keyword::kShell, Keyword::kExpose});
  const bool takes_paths = is_one_of({Keyword::kCopy, Keyword::kAdd, Keyword::kVolume});
  const bool takes_map = is_one_of({Keyword::kEnv, Keyword::kArg, Keyword::kLabel});
  const std::string text = value.is_map() && takes_map      ? pairs_of(value, keyword)
                           : value.is_list() && takes_paths ? path_list_of(value.texts(what))
                           : takes_list                     ? command_of(value, what)
                                                            : value.text(what);
  return at(value, [&] { return Instruction::parse(keyword, place, text, '\\'); });
}

// A multi-line `run` in YAML plays the part of a Dockerfile's here-document. With a "#!" line it runs as a
// script file, and otherwise it stops at the first command that fails.
void treat_as_script(Instruction& run) {
  run.arguments = std::string(trim(run.arguments));
  if (run.arguments.starts_with("#!")) {
    run.documents.push_back({"script", std::exchange(run.arguments, "<<script") + "\n"});
  } else {
    run.stops_at_failure = run.arguments.find('\n') != std::string::npos && !parse_exec_form(run.arguments);
  }
}

Instruction read_step(const Node& step) {
  if (!step.is_map() || step.entries("a step").empty())
    step.reject("a step is a key and a value, such as 'run: make'");
  const std::vector<yaml::Entry>& entries = step.entries("a step");
  const Node& key = entries[0].key;
  if (entries.size() > 1) {
    entries[1].key.reject("a step has one key; put '-' before '{}', or indent it under '{}'",
                          entries[1].name(), entries[0].name());
  }
  const Keyword keyword = at(key, [&] { return parse_keyword(entries[0].name()); });
  if (entries[0].value.is_null()) key.reject("'{}' has no value", entries[0].name());
  Instruction instruction = read_instruction(keyword, entries[0].value, key.place());
  if (keyword == Keyword::kRun) treat_as_script(instruction);
  return instruction;
}

vm::NetworkRequest read_network(const Node& node) {
  vm::NetworkRequest request;
  if (node.is_map()) {
    const KnownKeys fields(node, kNetworkKeys);
    const auto rules = [&](std::string_view key) {
      const Node* list = fields.find(key);
      if (list == nullptr) return net::Rules();
      const std::vector<std::string> words = list->texts(key);
      // An empty list looks as if it allowed nothing, but would allow everything.
      if (words.empty() && key == "allow")
        list->reject("'allow' is empty; for no network, write 'mode: none'");
      return at(*list, [&] { return net::parse_rules(words); });
    };
    if (const Node* mode = fields.find("mode")) request.mode = mode->as("mode", net::parse_mode);
    request.policy = {rules("allow"), rules("deny")};
    at(node, [&] { request.policy.check(); });
  } else {
    request.mode = node.as("network", net::parse_mode);
  }
  // Clones inherit a template's network policy but not its mode, so "none" is also recorded as a policy that
  // denies everything.
  if (request.mode == net::Mode::kNone) request.policy = net::Policy::parse({}, {"all"});
  return request;
}

vm::DriveRequest read_drive(const vm::FindEntry& find_entry, const Node& node) {
  if (!node.is_map())
    return node.as("a drive", [&](const std::string& text) { return vm::parse_drive(text, find_entry); });
  const KnownKeys fields(node, kDriveKeys);
  const Node* read_only = fields.find("read-only");
  const std::string text =
      fmt::format("{}:{}:{}", fields.require("from").text("from"), fields.require("path").text("path"),
                  read_only != nullptr && read_only->boolean("read-only") ? "ro" : "rw");
  return at(node, [&] { return vm::parse_drive(text, find_entry); });
}

void read_recipe(const Node& top, const KnownKeys& fields, const Path& file, Spec& spec) {
  const Node* from = fields.find("from");
  const Node* steps = fields.find("steps");
  std::vector<Instruction>& instructions = spec.recipe.instructions;
  if (const Node* dockerfile = fields.find("dockerfile")) {
    if (from != nullptr || steps != nullptr)
      dockerfile->reject("'dockerfile' takes the place of 'from' and 'steps'");
    spec.dockerfile = file.parent_path() / dockerfile->text("dockerfile");
    spec.recipe =
        parse_dockerfile(at(*dockerfile, [&] { return read_file(spec.dockerfile, kMaxRecipeFileBytes); }),
                         spec.dockerfile.native());
    return;
  }
  if (from != nullptr) instructions.push_back(read_instruction(Keyword::kFrom, *from, from->place()));
  if (steps != nullptr)
    std::ranges::transform(steps->items("steps"), std::back_inserter(instructions), read_step);
  if (std::ranges::count(instructions, Keyword::kFrom, &Instruction::keyword) == 0) {
    top.reject("a template needs 'from' or 'dockerfile'");
  }
}

void read_machine(const vm::FindEntry& find_entry, const KnownKeys& fields, Spec& spec) {
  vm::VmSpec& machine = spec.machine;
  if (const Node* node = fields.find("cpus")) machine.shape.cpus = node->as("cpus", vm::parse_cpus);
  if (const Node* node = fields.find("memory"))
    machine.shape.memory_bytes = node->as("memory", vm::parse_memory);
  if (const Node* node = fields.find("disk-size"))
    machine.disk_size_bytes = round_up(node->as("disk-size", parse_size), kMiB);
  if (const Node* node = fields.find("init")) machine.init = node->text("init");
  if (const Node* node = fields.find("network")) machine.network = read_network(*node);
  if (const Node* node = fields.find("build-network")) spec.step_network = read_network(*node);
  if (const Node* node = fields.find("drives")) {
    for (const Node& drive : node->items("drives")) machine.drives.push_back(read_drive(find_entry, drive));
  }
}

StartCommand read_service(const KnownKeys& fields) {
  StartCommand service;
  if (const Node* node = fields.find("start-cmd")) service.start = command_of(*node, "start-cmd");
  if (const Node* node = fields.find("start-entrypoint")) {
    service.start_entrypoint = node->boolean("start-entrypoint");
    if (service.start_entrypoint && !service.start.value_or("").empty())
      node->reject("there is already a 'start-cmd'");
  }
  if (const Node* node = fields.find("ready-cmd")) service.ready = command_of(*node, "ready-cmd");
  if (const Node* node = fields.find("ready-port")) service.ready_port = node->as("ready-port", parse_port);
  if (const Node* node = fields.find("ready-timeout"))
    service.ready_timeout = node->as("ready-timeout", parse_duration);
  return service;
}

}  // namespace

Spec parse_template(const vm::FindEntry& find_entry, std::string_view bytes, const Path& file) {
  const Node top = yaml::parse(bytes, file.native());
  const KnownKeys fields(top, kKeys);
  Spec spec{.service = read_service(fields)};
  if (const Node* name = fields.find("name")) {
    name->as("name", store::check_versioned_name);
    spec.name = name->text("name");
  }
  if (const Node* keep = fields.find("keep"))
    spec.kept_versions = keep->as("keep", store::parse_kept_versions);
  read_recipe(top, fields, file, spec);
  read_machine(find_entry, fields, spec);
  return spec;
}

}  // namespace aenv::build
