#include "storage/store/settings.h"

#include <array>
#include <cstdlib>

#include "base/text.h"
#include "base/yaml.h"

namespace aenv::store {
namespace {

// aenv-config(5) describes each of these settings.
constexpr auto kKeys = std::to_array<std::string_view>({"accel",
                                                        "advertise",
                                                        "allow-insecure",
                                                        "allowed-registries",
                                                        "boot-timeout",
                                                        "ca-file",
                                                        "cache-size",
                                                        "cluster",
                                                        "cluster-listen",
                                                        "confinement",
                                                        "cpus",
                                                        "disk-reserve",
                                                        "download-delay",
                                                        "download-rate",
                                                        "etcd",
                                                        "etcd-ca",
                                                        "etcd-cert",
                                                        "etcd-key",
                                                        "etcd-password-file",
                                                        "etcd-user",
                                                        "fetch-timeout",
                                                        "firecracker",
                                                        "gc-interval",
                                                        "hook-timeout",
                                                        "hooks",
                                                        "kernel",
                                                        "lease",
                                                        "memory",
                                                        "memory-export",
                                                        "metadata-probe",
                                                        "net",
                                                        "net-allow",
                                                        "net-deny",
                                                        "net-uplink",
                                                        "network-retries",
                                                        "network-timeout",
                                                        "peer-timeout",
                                                        "plain-http-registries",
                                                        "pvm-firecracker",
                                                        "pvm-kernel",
                                                        "qemu",
                                                        "registry-mirrors",
                                                        "repository",
                                                        "s3-endpoint",
                                                        "tls-name",
                                                        "trace-duration",
                                                        "vmm",
                                                        "write-tracking"});

std::string variable_for(std::string_view key) {
  std::string name = "AENV_";
  for (const char letter : key) name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return name;
}

}  // namespace

bool Setting::as_boolean() const {
  const std::string word = to_lower(trim(value));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  fail(ErrorCode::kUsage, "{}: '{}' is neither true nor false", origin, value);
}

std::vector<std::string> Setting::as_list() const {
  std::vector<std::string> items;
  for (const std::string_view item : split(value, ',')) {
    if (!trim(item).empty()) items.emplace_back(trim(item));
  }
  return items;
}

Settings Settings::load(const Store& store, Environment environment) {
  Settings settings;
  settings.environment_ = std::move(environment);
  settings.add_file("/etc/aenv/config.yaml");
  settings.add_file(store.root() / "config.yaml");
  return settings;
}

void Settings::add_file(const Path& path) {
  const auto text = read_file_if_exists(path, kMiB);
  if (!text) return;
  const yaml::Node document = yaml::parse(*text, path.native());
  const yaml::KnownKeys fields(document, kKeys, "setting", "aenv-config(5) lists them");
  for (const std::string_view key : kKeys) {
    if (const yaml::Node* value = fields.find(key)) {
      from_files_[std::string(key)] = {join(value->texts(key), ","), value->place()};
    }
  }
}

std::optional<Setting> Settings::find(std::string_view key) const {
  const std::string variable = variable_for(key);
  if (std::string value = environment_.value(variable); !value.empty())
    return Setting{std::move(value), variable};
  const auto found = from_files_.find(key);
  if (found == from_files_.end()) return std::nullopt;
  return found->second;
}

}  // namespace aenv::store
