#pragma once

#include <optional>
#include <string>

#include "base/codec.h"
#include "base/file.h"

// Decides which server, if any, the commands send their work to, and with which credentials.
namespace aenv::client {

struct Login {
  std::string url;  // in the form that parse_server_url returns
  std::string key;
  std::string authorities;      // CA certificates in PEM form, trusted as well as the system's
  bool allow_insecure = false;  // the key may go to this URL without TLS
};

void serialize(Codec& codec, Login& login);

// Returns a server's URL in the canonical form "SCHEME://HOST:PORT". Throws kUsage if `text` is not such a
// URL.
std::string parse_server_url(std::string_view text);
// Trims and checks an API key that was typed or saved. Errors name the key's `origin`, and never quote the
// key.
std::string parse_key(std::string_view text, std::string_view origin);
std::string read_authorities(const Path& file);

// The file in which `aenv auth` keeps the login. Only its owner can read it.
Path login_file();
std::optional<Login> read_saved_login();
void save_login(const Login& login);

// Returns the name of the environment variable that keeps commands on this host, if one does. AENV_LOCAL
// overrules any choice of a server. AENV_STATE_DIR overrules a saved login, which may be old, but it does not
// overrule AENV_URL.
std::optional<std::string_view> what_keeps_commands_local();
// Whether AENV_URL is set or the login file exists, and no variable keeps commands local. This parses neither
// the URL nor the file, so it cannot fail.
bool server_is_chosen();
// Returns the login to use. The environment overrules the saved login, whose key and certificate authorities
// are used only for the saved URL. Throws kUsage if there is no key, or if the key would cross a network
// unencrypted.
Login chosen_login();
// Returns "AENV_URL" or "`aenv auth`", so that a message can say how the server was chosen.
std::string_view who_chose_server();
// Makes this process and its descendants ignore any login. The hooks and daemons that a local command starts
// must work on the same state directory, and not on a server.
void stay_local();

}  // namespace aenv::client
