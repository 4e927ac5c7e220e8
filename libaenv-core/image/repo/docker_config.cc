#include "image/repo/docker_config.h"

#include <map>

#include "base/base64.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "base/typed_text.h"
#include "image/repo/credential_helper.h"
#include "image/repo/location.h"
#include "image/repo/url.h"

namespace aenv::repo {
namespace {

// The key under which `docker login` stores the login for Docker Hub.
constexpr std::string_view kDockerHubKey = "https://index.docker.io/v1/";

Path config_folder(const Environment& environment) {
  const std::string chosen = environment.value("DOCKER_CONFIG");
  return chosen.empty() ? environment.value("HOME") + "/.docker" : chosen;
}

// Parses JSON that holds secrets. The parser's own error message is replaced, because it would quote the
// text.
Json parse_secret_json(const std::string& text, const Path& file) try {
  return Json::parse(text);
} catch (const Json::parse_error& error) {
  const auto line = 1 + std::ranges::count(std::string_view(text).substr(0, error.byte - 1), '\n');
  fail(ErrorCode::kDamaged, "{} line {}: not valid JSON", file.native(), line);
} catch (const Json::exception&) {
  fail(ErrorCode::kDamaged, "{}: not valid JSON", file.native());
}

// Docker takes the names of fields in any letter case, so files and helpers that work with it may use any.
Json field(const Json& object, const char* key, Json fallback) {
  if (auto exact = optional_field<Json>(object, key)) return std::move(*exact);
  for (const auto& entry : object.items()) {
    if (to_lower(entry.key()) == to_lower(key) && !entry.value().is_null()) return entry.value();
  }
  return fallback;
}

std::string text_field(const Json& object, const char* key) {
  return field(object, key, "").get<std::string>();
}

// The namespace to which a key limits its login, such as "/team", or nothing. The path of a key that is a URL
// is not a namespace, and neither is the API's version, which old versions of Docker wrote after the host.
std::string_view namespace_of(std::string_view key) {
  if (key.find("://") != std::string_view::npos) return {};
  while (key.ends_with('/')) key.remove_suffix(1);
  const std::string_view path = key.substr(std::min(key.find('/'), key.size()));
  return path == "/v1" || path == "/v2" ? std::string_view() : path;
}

// The values of a table whose keys, which may be URLs, cover this repository. The narrowest key comes first.
// Among equally narrow keys, one that is spelt exactly like the registry comes first.
std::vector<Json> entries_for(const Json& config, const char* table, const std::string& registry,
                              const std::string& repository) {
  std::multimap<std::pair<size_t, bool>, Json, std::greater<>> ranked;
  const Json entries = field(config, table, Json::object());
  const std::string path = "/" + repository + "/";
  for (const auto& entry : entries.items()) {
    const std::string prefix = std::string(namespace_of(entry.key())) + "/";
    if (canonical_registry(host_of(entry.key())) == registry && path.starts_with(prefix))
      ranked.emplace(std::pair(prefix.size(), entry.key() == registry), entry.value());
  }
  std::vector<Json> found;
  for (const auto& entry : ranked) found.push_back(entry.second);
  return found;
}

// If the helper has no login or fails, the result is empty, and its `origin` gives the reason.
RegistryLogin ask_helper(const std::string& name, const std::string& registry, const Environment& environment,
                         const TransferLimit& limit) {
  const std::string program = "docker-credential-" + name;
  const auto path = name.find('/') == std::string::npos ? find_program(program, environment) : std::nullopt;
  if (!path) return {.origin = printable(program) + " is not installed"};
  HelperResult result;
  try {
    result = run_credential_helper(*path, {"get"}, registry == kDockerHub ? kDockerHubKey : registry,
                                   environment, limit);
  } catch (const Error& error) {
    return {.origin = program + ": " + error.what(), .may_come_later = error.is_temporary()};
  }
  if (result.status != 0) return {.origin = program + " has none"};

  // Parsed without exceptions, whose messages would quote the secret.
  const Json answer = Json::parse(result.output, nullptr, false);
  if (!answer.is_object()) return {.origin = program + " did not answer in JSON"};
  const std::string user = text_field(answer, "Username");
  const std::string secret = text_field(answer, "Secret");
  if (secret.empty()) return {.origin = program + " has none"};
  if (user == "<token>") return {.identity_token = secret, .origin = program};
  return {.user = user, .password = secret, .origin = program};
}

RegistryLogin inline_login(const Json& entry, const Path& file) {
  RegistryLogin login{text_field(entry, "username"), text_field(entry, "password"),
                      text_field(entry, "identitytoken"), text_field(entry, "registrytoken"), file.native()};
  if (const std::string encoded(trim(text_field(entry, "auth"))); !encoded.empty()) {
    const std::string pair = from_base64(encoded).value_or("");
    const size_t colon = pair.find(':');
    if (colon == std::string::npos)
      fail(ErrorCode::kDamaged, "an \"auth\" value is not USER:PASSWORD in base64");
    login.user = pair.substr(0, colon);
    login.password = pair.substr(colon + 1);
  }
  return login;
}

}  // namespace

std::string RegistryLogin::basic_authorization() const { return "Basic " + to_base64(user + ":" + password); }

RegistryLogin find_login(const std::string& registry, const std::string& repository,
                         const Environment& environment, const TransferLimit& limit) {
  const std::string chosen = environment.value("REGISTRY_AUTH_FILE");
  const Path file = chosen.empty() ? config_folder(environment) / "config.json" : Path(chosen);
  if (::access(file.c_str(), R_OK) != 0) return {.origin = "cannot read " + file.native()};
  const std::string text = decode_typed_text(read_file(file, 4 * kMiB), file.native());
  const Json config = trim(text).empty() ? Json::object() : parse_secret_json(text, file);
  if (!config.is_object()) fail(ErrorCode::kDamaged, "{} is not a JSON object", file.native());

  return decoding(file.native(), [&] {
    std::vector<std::string> looked;
    bool may_come_later = false;
    std::vector<Json> helpers = entries_for(config, "credHelpers", registry, repository);
    helpers.emplace_back(text_field(config, "credsStore"));
    for (const Json& helper : helpers) {
      if (helper.get<std::string>().empty()) continue;
      RegistryLogin login = ask_helper(helper.get<std::string>(), registry, environment, limit);
      if (!login.empty()) return login;
      may_come_later = may_come_later || login.may_come_later;
      looked.push_back(login.origin);
    }
    for (const Json& entry : entries_for(config, "auths", registry, repository)) {
      RegistryLogin login = inline_login(entry, file);
      if (!login.empty()) return login;
    }
    looked.push_back(file.native() + " has none");
    return RegistryLogin{.origin = join(looked, ", "), .may_come_later = may_come_later};
  });
}

TlsFiles find_tls_files(const std::string& registry, const Environment& environment) {
  TlsFiles files;
  for (const Path& root :
       {config_folder(environment), Path(environment.value("HOME") + "/.config/containers"),
        Path("/etc/docker"), Path("/etc/containers")}) {
    const Path folder = root / "certs.d" / registry;
    if (::access(folder.c_str(), R_OK | X_OK) != 0) continue;
    for (const std::string& name : list_directory(folder)) {
      if (name.ends_with(".crt")) files.authorities.push_back(folder / name);
      if (name.ends_with(".cert") && files.client_certificate.empty()) {
        files.client_certificate = folder / name;
        files.client_key = (folder / name).replace_extension(".key");
      }
    }
  }
  return files;
}

}  // namespace aenv::repo
