#pragma once

#include <optional>
#include <string>

#include "base/codec.h"
#include "base/file.h"

// Which server the commands go to, if any.
namespace aenv::client {

struct Login {
  std::string url;  // as parse_server_url gives it
  std::string key;
  std::string authorities;      // PEM text, trusted beside the system's
  bool allow_insecure = false;  // the key may go to this URL without TLS
};

void serialize(Codec& codec, Login& login);

// "SCHEME://HOST:PORT" in its one spelling. Anything else is kUsage.
std::string parse_server_url(std::string_view text);
// Checks a key as it was typed or saved. `origin` names it in errors, which never repeat it.
std::string parse_key(std::string_view text, std::string_view origin);
std::string read_authorities(const Path& file);

// The file in which `aenv auth` keeps the login. Only its owner can read it.
Path login_file();
std::optional<Login> read_saved_login();
void save_login(const Login& login);

// The variable that overrules a saved login, if one does. A state directory that the caller names beats a
// login that was saved some time ago, but not AENV_URL.
std::optional<std::string_view> what_keeps_commands_local();
// Whether the environment or that file names a server, and is not overruled. It reads neither, and cannot
// fail.
bool server_is_chosen();
// The login to use. The environment overrules the saved login, whose key and authorities are used only for
// its own URL. A missing key is kUsage, and so is a URL over which the key would cross a network unencrypted.
Login chosen_login();
// "AENV_URL" or "`aenv auth`", for messages.
std::string_view who_chose_server();
// Makes this process and all that it runs ignore any login, since hooks and daemons belong to a state
// directory.
void stay_local();

}  // namespace aenv::client
