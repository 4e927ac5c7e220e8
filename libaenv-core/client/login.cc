#include "client/login.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "base/typed_text.h"
#include "client/insecure.h"
#include "http/url.h"

namespace aenv::client {
namespace {

constexpr const char* kLocalVariable = "AENV_LOCAL";
constexpr const char* kStateVariable = "AENV_STATE_DIR";
constexpr size_t kMaxKeyBytes = 4096;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<Path> find_login_file() {
  Path folder = variable("XDG_CONFIG_HOME");
  if (!folder.is_absolute()) folder = Path(variable("HOME")) / ".config";
  return folder.is_absolute() ? std::optional(folder / "aenv/auth.json") : std::nullopt;
}

}  // namespace

void serialize(Codec& codec, Login& login) {
  codec.required("url", login.url);
  codec.required("key", login.key);
  codec.defaulted("authorities", login.authorities);
  codec.defaulted("allow_insecure", login.allow_insecure);
}

std::string parse_server_url(std::string_view text) {
  // The error does not quote the URL, since that may hold a password.
  if (text.find('@') != std::string_view::npos)
    fail(ErrorCode::kUsage, "a server's URL takes no user or password; the key is given apart");
  return http::Url::parse(text).text();
}

std::string parse_key(std::string_view text, std::string_view origin) {
  const std::string_view key = trim_secret(text);
  if (key.empty()) fail(ErrorCode::kUsage, "{} holds no key; `aenv-api --print-key` shows it", origin);
  if (key.size() > kMaxKeyBytes ||
      !std::ranges::all_of(key, [](char byte) { return byte > ' ' && byte <= '~'; }))
    fail(ErrorCode::kUsage, "{} must hold a key alone: one word of visible ASCII characters", origin);
  return std::string(key);
}

std::string read_authorities(const Path& file) {
  const std::string bytes = read_file(file, 4 * kMiB);
  std::string text;
  try {
    text = decode_typed_text(bytes, file.native());
  } catch (const Error&) {
    // The file is not text. The error below is more helpful, because it says that PEM is expected.
  }
  if (text.find("-----BEGIN CERTIFICATE-----") == std::string::npos)
    fail(ErrorCode::kDamaged, "{} holds no certificate in PEM form", file.native());
  return text;
}

Path login_file() {
  const auto file = find_login_file();
  if (!file) fail(ErrorCode::kUsage, "there is no place for a login, since HOME is not set; use AENV_URL");
  return *file;
}

std::optional<Login> read_saved_login() try {
  const auto file = find_login_file();
  const auto text = file ? read_file_if_exists(*file) : std::nullopt;
  if (!text) return std::nullopt;
  Login login = from_json_text<Login>(*text, file->native());
  login.url = parse_server_url(login.url);
  login.key = parse_key(login.key, "it");
  return login;
} catch (const Error& error) {
  if (error.error_number() != 0) throw;
  // The parser's message is dropped, because it may quote the key.
  fail(ErrorCode::kDamaged, "{} is damaged; run `aenv auth URL` again, or `aenv auth --forget`",
       login_file().native());
}

void save_login(const Login& login) {
  const Path file = login_file();
  make_directories(file.parent_path(), 0700);
  write_file_atomically(file, to_json_text(login, 2) + "\n", Durability::kPowerCut, 0600);
}

std::optional<std::string_view> what_keeps_commands_local() {
  if (const std::string local = variable(kLocalVariable); !local.empty() && local != "0")
    return kLocalVariable;
  if (variable("AENV_URL").empty() && !variable(kStateVariable).empty()) return kStateVariable;
  return std::nullopt;
}

bool server_is_chosen() {
  if (what_keeps_commands_local()) return false;
  if (!variable("AENV_URL").empty()) return true;
  const auto file = find_login_file();
  return file && ::access(file->c_str(), F_OK) == 0;
}

Login chosen_login() {
  const std::string url = variable("AENV_URL");
  const std::string key = variable("AENV_API_KEY");
  Login login;
  if (!url.empty()) login.url = with_context("AENV_URL", [&] { return parse_server_url(url); });
  try {
    const auto saved = read_saved_login();
    if (saved && (url.empty() || saved->url == login.url)) login = *saved;
  } catch (const Error&) {
    if (url.empty() || key.empty()) throw;
  }
  if (login.url.empty())
    fail(ErrorCode::kNotFound, "no server is chosen; run `aenv auth URL`, or set AENV_URL");
  if (!login.allow_insecure) check_key_is_encrypted(login.url);
  if (!key.empty()) login.key = parse_key(key, "AENV_API_KEY");
  if (login.key.empty())
    fail(ErrorCode::kUsage, "there is no key for {0}; set AENV_API_KEY, or run `aenv auth {0}`", login.url);
  if (const std::string file = variable("AENV_CA_FILE"); !file.empty())
    login.authorities += "\n" + with_context("AENV_CA_FILE", [&] { return read_authorities(file); });
  return login;
}

std::string_view who_chose_server() { return variable("AENV_URL").empty() ? "`aenv auth`" : "AENV_URL"; }

void stay_local() { ::setenv(kLocalVariable, "1", 1); }

}  // namespace aenv::client
