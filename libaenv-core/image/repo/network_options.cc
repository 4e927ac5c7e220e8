#include "image/repo/network_options.h"

#include "base/units.h"
#include "storage/store/settings.h"

namespace aenv::repo {

NetworkOptions NetworkOptions::load(const store::Settings& settings) {
  const auto list = [&](std::string_view key) {
    const auto setting = settings.find(key);
    return setting ? setting->as_list() : std::vector<std::string>();
  };
  NetworkOptions options{.allowed_registries = list("allowed-registries"),
                         .registry_mirrors = list("registry-mirrors"),
                         .plain_http_registries = list("plain-http-registries"),
                         .environment = settings.environment()};
  if (const auto timeout = settings.find("network-timeout")) options.timeout = timeout->as(parse_duration);
  if (const auto retries = settings.find("network-retries")) {
    options.retries =
        static_cast<unsigned>(retries->as([](std::string_view text) { return parse_count(text, 0, 100); }));
  }
  if (const auto file = settings.find("ca-file")) options.ca_file = file->value;
  if (const auto endpoint = settings.find("s3-endpoint")) options.s3_endpoint = endpoint->value;
  const auto probe = settings.find("metadata-probe");
  options.metadata_probe = !probe || probe->as_boolean();
  return options;
}

}  // namespace aenv::repo
