#include "vm/ops/recipe_choice.h"

#include <algorithm>

#include "base/codec.h"
#include "base/text.h"

namespace aenv::vm {
namespace {

constexpr std::chrono::seconds kDefaultHealthTimeout{30};
// An image may expose a whole range, and each port costs a question to the guest.
constexpr size_t kMaxAwaitedPorts = 16;

// What an image's configuration says about its service.
struct ServiceConfig {
  struct Healthcheck {
    std::vector<std::string> test;  // "NONE"; "CMD" and its words; or "CMD-SHELL" and a line
    int64_t timeout_ns = 0;
  };

  Healthcheck healthcheck;
  std::vector<std::string> shell;
  std::map<std::string, Document> ports;  // "80/tcp"; the values are empty
};

struct WholeImageConfig {
  ServiceConfig config;
};

void serialize(Codec& codec, ServiceConfig::Healthcheck& check) {
  codec.defaulted("Test", check.test);
  codec.defaulted("Timeout", check.timeout_ns);
}

void serialize(Codec& codec, ServiceConfig& config) {
  codec.defaulted("Healthcheck", config.healthcheck);
  codec.defaulted("Shell", config.shell);
  codec.defaulted("ExposedPorts", config.ports);
}

void serialize(Codec& codec, WholeImageConfig& whole) { codec.defaulted("config", whole.config); }

ServiceConfig read_service_config(std::string_view text) {
  if (text.empty()) return {};
  return from_json_text<WholeImageConfig>(text, "the image's configuration").config;
}

std::vector<uint16_t> exposed_tcp_ports(const ServiceConfig& config) {
  std::set<uint16_t> ports;
  for (const auto& [text, nothing] : config.ports) {
    const std::vector<std::string_view> parts = split(text, '/');
    const uint64_t port = parse_unsigned(parts[0]).value_or(0);
    if (port > 0 && port <= UINT16_MAX && (parts.size() == 1 || to_lower(parts[1]) == "tcp"))
      ports.insert(static_cast<uint16_t>(port));
  }
  std::vector<uint16_t> lowest(ports.begin(), ports.end());
  lowest.resize(std::min(lowest.size(), kMaxAwaitedPorts));
  return lowest;
}

}  // namespace

void choose_init(store::Recipe& recipe, const std::string& option) {
  if (!option.empty()) recipe.init = option == kNoInit ? "" : option;
}

std::optional<Checkpoint> before_recipe(Checkpoint checkpoint) {
  if (!checkpoint.recipe) return std::nullopt;
  const std::map<std::string, Digest> base = std::exchange(checkpoint.recipe->base, {});
  checkpoint.forget_guest();
  for (DiskState& disk : checkpoint.disks) {
    const auto top = base.find(disk.mount_path);
    if (top == base.end()) return std::nullopt;
    while (!disk.layers.empty() && disk.layers.back().digest != top->second) disk.layers.pop_back();
    // `aenv-snap squash` may have merged that layer with the ones above it.
    if (disk.layers.empty()) return std::nullopt;
  }
  return checkpoint;
}

std::vector<std::string> main_command(const store::CommandDefaults& defaults) {
  std::vector<std::string> words = defaults.entrypoint;
  words.insert(words.end(), defaults.cmd.begin(), defaults.cmd.end());
  return words;
}

void set_start(store::Recipe& recipe, std::vector<std::string> start,
               const store::CommandDefaults& defaults) {
  recipe.start = std::move(start);
  recipe.env = defaults.env;
  recipe.user = defaults.user;
  recipe.working_dir = defaults.working_dir;
}

bool use_healthcheck(store::Recipe& recipe, std::string_view oci_config) {
  const ServiceConfig config = read_service_config(oci_config);
  const std::vector<std::string>& test = config.healthcheck.test;
  if (test.size() < 2 || test[0] == "NONE") return false;
  if (test[0] == "CMD-SHELL") {
    recipe.ready = config.shell.empty() ? std::vector<std::string>{"/bin/sh", "-c"} : config.shell;
    recipe.ready.push_back(test[1]);
  } else {
    recipe.ready.assign(test.begin() + 1, test.end());
  }
  const auto timeout =
      std::chrono::ceil<Milliseconds>(std::chrono::nanoseconds(config.healthcheck.timeout_ns));
  recipe.attempt_timeout =
      std::min<Milliseconds>(timeout.count() > 0 ? timeout : kDefaultHealthTimeout, std::chrono::days(1));
  return true;
}

void use_image_service(store::Recipe& recipe, const store::CommandDefaults& defaults,
                       std::string_view oci_config) {
  if (main_command(defaults).empty()) return;
  set_start(recipe, main_command(defaults), defaults);
  if (!recipe.has_ready_check() && !use_healthcheck(recipe, oci_config))
    recipe.ready_ports = exposed_tcp_ports(read_service_config(oci_config));
}

void set_variables(std::vector<std::string>& env, const std::vector<std::string>& variables) {
  const auto name_of = [](const std::string& variable) { return variable.substr(0, variable.find('=')); };
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < env.size(); ++i) positions[name_of(env[i])] = i;
  for (const std::string& variable : variables) {
    const auto [position, is_new] = positions.try_emplace(name_of(variable), env.size());
    (is_new ? env.emplace_back() : env[position->second]) = variable;
  }
}

}  // namespace aenv::vm
