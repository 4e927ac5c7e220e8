#include "build/image_settings.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/text.h"
#include "build/ignore.h"
#include "build/limits.h"
#include "build/recipe.h"
#include "image/repo/oci.h"

namespace aenv::build {
namespace {

using Words = std::vector<std::string>;
using std::chrono::nanoseconds;

constexpr const char* kDefaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr std::array kHealthTimes{std::pair{"Interval", &Healthcheck::interval},
                                  std::pair{"Timeout", &Healthcheck::timeout},
                                  std::pair{"StartPeriod", &Healthcheck::start_period},
                                  std::pair{"StartInterval", &Healthcheck::start_interval}};

template <typename T>
T field_of(const Json& object, const char* key) {
  return optional_field<T>(object, key).value_or(T());
}

// OCI writes a set as an object whose values are empty.
std::set<std::string> read_set(const Json& object) {
  std::set<std::string> members;
  for (const auto& member : object.items()) members.insert(member.key());
  return members;
}

Json write_set(const std::set<std::string>& members) {
  Json object;
  for (const std::string& member : members) object[member] = Json::object();
  return object;
}

Healthcheck read_healthcheck(const Json& json) {
  Healthcheck check{.test = field_of<Words>(json, "Test"), .retries = field_of<uint64_t>(json, "Retries")};
  for (const auto& [key, time] : kHealthTimes) {
    check.*time = std::chrono::ceil<Milliseconds>(nanoseconds(field_of<int64_t>(json, key)));
  }
  return check;
}

Json write_healthcheck(const Healthcheck& check) {
  Json json{{"Test", check.test}};
  for (const auto& [key, time] : kHealthTimes) {
    if ((check.*time).count() > 0) json[key] = nanoseconds(check.*time).count();
  }
  if (check.retries > 0) json["Retries"] = check.retries;
  return json;
}

}  // namespace

ImageSettings ImageSettings::of(const store::Record& base) {
  ImageSettings settings{.defaults = base.defaults};
  Words& env = settings.defaults.env;
  if (std::ranges::none_of(env, [](const std::string& entry) { return entry.starts_with("PATH="); })) {
    env.emplace_back(kDefaultPath);
  }
  for (size_t i = 0; i < env.size(); ++i) settings.env_positions[env[i].substr(0, env[i].find('='))] = i;
  if (base.oci_config.empty()) return settings;
  decoding("the base's configuration", [&] {
    const Json whole = parse_json(base.oci_config, "its text");
    const auto config = field_of<Json>(whole, "config");
    settings.triggers = field_of<Words>(config, "OnBuild");
    settings.shell = field_of<Words>(config, "Shell");
    settings.labels = field_of<decltype(labels)>(config, "Labels");
    settings.ports = read_set(field_of<Json>(config, "ExposedPorts"));
    settings.volumes = read_set(field_of<Json>(config, "Volumes"));
    if (const auto check = optional_field<Json>(config, "Healthcheck"))
      settings.healthcheck = read_healthcheck(*check);
    settings.stop_signal = field_of<std::string>(config, "StopSignal");
    settings.author = field_of<std::string>(whole, "author");
  });
  return settings;
}

std::string ImageSettings::to_oci_config() const {
  const repo::Platform platform = repo::Platform::host();
  Json whole{{"os", platform.os}, {"architecture", platform.architecture}};
  if (!author.empty()) whole["author"] = author;
  Json& config = whole["config"];
  const auto put = [&](const char* key, const auto& value) {
    if (!value.empty()) config[key] = value;
  };
  put("Env", defaults.env);
  put("User", defaults.user);
  put("WorkingDir", defaults.working_dir);
  put("Entrypoint", defaults.entrypoint);
  put("Cmd", defaults.cmd);
  put("Shell", shell);
  put("OnBuild", triggers);
  put("Labels", labels);
  put("ExposedPorts", write_set(ports));
  put("Volumes", write_set(volumes));
  put("StopSignal", stop_signal);
  if (healthcheck) config["Healthcheck"] = write_healthcheck(*healthcheck);
  return dump_json(whole);
}

uint64_t ImageSettings::cost() const {
  uint64_t units = cost_of(std::array{author, stop_signal, defaults.user, defaults.working_dir}) +
                   2 * cost_of(defaults.env) + cost_of(defaults.entrypoint) + cost_of(defaults.cmd) +
                   cost_of(shell) + cost_of(triggers) + cost_of(labels) + cost_of(ports) + cost_of(volumes);
  return healthcheck ? units + cost_of(healthcheck->test) : units;
}

void ImageSettings::set_variable(const std::string& name, const std::string& value) {
  const auto [position, is_new] = env_positions.try_emplace(name, defaults.env.size());
  (is_new ? defaults.env.emplace_back() : defaults.env[position->second]) = name + "=" + value;
}

Words ImageSettings::command_for(std::string_view text) const {
  auto listed = parse_exec_form(text);
  return listed ? std::move(*listed) : shell_command(text);
}

Words ImageSettings::shell_command(std::string_view text) const {
  Words words = shell.empty() ? Words{"/bin/sh", "-c"} : shell;
  words.emplace_back(text);
  return words;
}

std::string ImageSettings::absolute(std::string_view path) const {
  const std::string whole =
      path.starts_with('/') ? std::string(path) : fmt::format("{}/{}", defaults.working_dir, path);
  check_limit(whole.size(), kMaxPathBytes, "bytes in a path");
  return "/" + join(clean_components(whole), "/");
}

}  // namespace aenv::build
