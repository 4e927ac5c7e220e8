#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "build/scope.h"

namespace aenv::build {
namespace {

// Splits a line of CSV at its commas. A comma within double quotes does not split, and a doubled quote there
// stands for one quote.
std::vector<std::string> split_fields(std::string_view text) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (quoted && text.substr(at).starts_with("\"\"")) {
      fields.back() += text[++at];
    } else if (text[at] == '"' && (quoted || fields.back().empty())) {
      quoted = !quoted;
    } else if (text[at] == ',' && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += text[at];
    }
  }
  return fields;
}

// The fields of one --mount. `take` removes each field that is read, and `finish` rejects any that are left.
// Values are expanded after splitting, so a comma in a variable does not start a new field. If a key is
// repeated, its last value counts.
class MountFields {
 public:
  MountFields(std::string_view text, const Scope& scope) {
    // If the text begins with a variable, as in --mount=$FIELDS, it is expanded before it is split into
    // fields.
    const std::string whole = text.starts_with('$') ? scope.expand(text) : std::string(text);
    check_limit(whole.size(), kMaxInstructionBytes, "bytes in a mount");
    for (const std::string_view field : split_fields(whole)) {
      if (field.empty()) continue;
      const size_t equals = field.find('=');
      const std::string key = to_lower(field.substr(0, equals));
      const std::string_view typed = equals == std::string_view::npos ? "true" : field.substr(equals + 1);
      set(key, key == "from" ? scope.expand_origin(typed) : scope.expand(typed));
    }
  }

  // A field with an empty value counts as missing.
  std::optional<std::string> take(const char* key) {
    const auto field = fields_.extract(key);
    return field && !field.mapped().empty() ? std::optional(field.mapped()) : std::nullopt;
  }

  bool take_switch(const char* key, bool usual) {
    const auto value = take(key);
    return value ? parse_switch(*value, key) : usual;
  }

  void take_ownership(guest::StepMount& place, const char* default_mode) {
    place.permissions = parse_permissions(take("mode").value_or(default_mode), "mode");
    place.uid = static_cast<uint32_t>(parse_count(take("uid").value_or("0"), 0, UINT32_MAX - 1));
    place.gid = static_cast<uint32_t>(parse_count(take("gid").value_or("0"), 0, UINT32_MAX - 1));
  }

  void finish(std::string_view type) const {
    if (!fields_.empty())
      fail(ErrorCode::kDamaged, "type={} does not take '{}'", type, fields_.begin()->first);
  }

 private:
  void set(const std::string& key, const std::string& value) {
    check_limit(value.size(), kMaxPathBytes, "bytes in a field");
    if (key == "rw" || key == "readwrite") {
      fields_["readonly"] = parse_switch(value, key) ? "false" : "true";
    } else {
      const bool is_target = key == "dst" || key == "destination";
      fields_[key == "ro" ? "readonly" : key == "src" ? "source" : is_target ? "target" : key] = value;
    }
  }

  std::map<std::string, std::string> fields_;
};

void read_cache(MountFields& fields, Mount& mount, const StageFinder& find_stage) {
  mount.id = fields.take("id").value_or(mount.place.target);
  fields.take("sharing");  // ignored, since no other build can see the cache
  fields.take_ownership(mount.place, "755");
  const auto from = fields.take("from");
  const auto source = fields.take("source");
  if (source && !from) fail(ErrorCode::kDamaged, "the source of a cache needs a 'from'");
  if (!from) return;
  mount.files = {.stage = find_stage(*from),
                 .selector = {.patterns = {source.value_or("/")}, .has_wildcards = false}};
  // Caches that begin with different files are different caches.
  mount.id = to_exec_form({mount.id, *from, source.value_or("/")});
}

// Returns whether the secret is required.
bool read_secret(MountFields& fields, Mount& mount) {
  std::string& target = mount.place.target;
  mount.id = fields.take("id").value_or(fields.take("source").value_or(Path(target).filename()));
  if (mount.id.empty()) fail(ErrorCode::kDamaged, "a secret needs an id");
  mount.variable = fields.take("env").value_or("");
  if (target.empty() && mount.variable.empty()) target = Path("/run/secrets") / Path(mount.id).filename();
  fields.take_ownership(mount.place, "400");
  mount.place.read_only = true;
  return fields.take_switch("required", false);
}

// Returns nullopt for the mount of an optional secret that the build was not given.
std::optional<Mount> plan_mount(std::string_view text, const Scope& scope, const StageFinder& find_stage,
                                const SecretFinder& has_secret) {
  MountFields fields(text, scope);
  const std::string type = to_lower(fields.take("type").value_or("bind"));
  Mount mount;
  const std::string target = fields.take("target").value_or("");
  if (!target.empty()) mount.place.target = scope.settings().absolute(target);
  mount.place.read_only = fields.take_switch("readonly", type == "bind");
  bool required = false;
  if (type == "bind") {
    mount.files.selector = {.patterns = {fields.take("source").value_or("/")}, .has_wildcards = false};
    if (const auto from = fields.take("from")) mount.files.stage = find_stage(*from);
  } else if (type == "cache") {
    mount.type = Mount::Type::kCache;
    read_cache(fields, mount, find_stage);
  } else if (type == "tmpfs") {
    mount.type = Mount::Type::kTmpfs;
    if (const auto size = fields.take("size")) mount.text = fmt::format("size={}", parse_size(*size));
  } else if (type == "secret") {
    mount.type = Mount::Type::kSecret;
    required = read_secret(fields, mount);
  } else {
    fail(ErrorCode::kDamaged, "type={} is not supported; there are bind, cache, secret and tmpfs", type);
  }
  fields.take("id");  // BuildKit accepts an id for every type of mount
  fields.finish(type);
  if (mount.place.target == "/" || (mount.place.target.empty() && mount.variable.empty())) {
    fail(ErrorCode::kDamaged, "it needs a target, other than /");
  }
  if (mount.type != Mount::Type::kSecret || has_secret(mount.id)) return mount;
  if (required)
    fail(ErrorCode::kUsage, "the secret '{0}' is required; add --secret id={0},src=FILE", mount.id);
  return std::nullopt;
}

void plan_command(const Scope& scope, RunStep& step) {
  const Instruction& instruction = scope.instruction();
  const std::vector<HereDocument>& documents = instruction.documents;
  std::vector<std::string>& argv = step.request.argv;
  const std::vector<std::string> words = scope.typed_words();
  const bool only_a_document = documents.size() == 1 && !words.empty() && words[0].starts_with("<<") &&
                               words.size() == (words[0] == "<<" || words[0] == "<<-" ? 2 : 1);
  if (documents.empty()) {
    argv = scope.settings().command_for(instruction.arguments);
    // A shell chosen with SHELL may not know the option -e.
    if (instruction.stops_at_failure && !argv.empty() && scope.settings().shell.empty())
      argv.insert(argv.begin() + 1, "-e");
  } else if (!only_a_document) {
    std::string script = instruction.arguments + "\n";
    for (const HereDocument& document : documents) script += document.content + document.name + "\n";
    argv = scope.settings().shell_command(script);
  } else if (documents[0].content.starts_with("#!")) {
    argv = {"/dev/pipes/" + Path(documents[0].name).filename().native()};
    step.mounts.push_back({.type = Mount::Type::kScript,
                           .place = {.target = argv[0], .read_only = true, .permissions = 0755},
                           .text = documents[0].content});
  } else {
    argv = scope.settings().shell_command(documents[0].content);
  }
  if (argv.empty()) fail(ErrorCode::kDamaged, "RUN needs a command");
}

}  // namespace

RunStep plan_run(const Scope& scope, const StageFinder& find_stage, const SecretFinder& has_secret) {
  const std::string network = to_lower(scope.flag("network").value_or("default"));
  // A step's "host" is its VM, and the step uses that VM's network anyway, so "host" is the same as
  // "default".
  if (network != "default" && network != "host" && network != "none")
    fail(ErrorCode::kDamaged, "--network is default, host or none");
  if (!scope.typed_flags("device").empty()) fail(ErrorCode::kDamaged, "RUN --device is not supported");
  // --security is checked but has no effect, since a step's root user already has full privileges in its VM.
  const std::string security = to_lower(scope.flag("security").value_or("sandbox"));
  if (security != "sandbox" && security != "insecure")
    fail(ErrorCode::kDamaged, "--security is sandbox or insecure");

  RunStep step{.request = {.working_dir = scope.settings().absolute("."),
                           .user = scope.settings().defaults.user,
                           .offline = network == "none"}};
  scope.budget().spend(cost_of(scope.variables()));
  for (const auto& [name, value] : scope.variables())
    step.request.env.push_back(fmt::format("{}={}", name, value));
  plan_command(scope, step);
  scope.budget().spend(cost_of(step.request.argv) + step.request.working_dir.size() +
                       step.request.user.size());
  for (const std::string& text : scope.typed_flags("mount")) {
    scope.budget().spend(sizeof(Mount) + step.request.working_dir.size());
    auto mount = with_context("--mount", [&] { return plan_mount(text, scope, find_stage, has_secret); });
    if (mount) step.mounts.push_back(std::move(*mount));
  }
  return step;
}

}  // namespace aenv::build
