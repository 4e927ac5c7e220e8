#pragma once

#include <optional>

#include "storage/store/settings.h"

// The setting `allow-insecure` lists the kinds of connection that may go beyond loopback without TLS or
// authentication.
namespace aenv::client {

enum class Insecure { kListen, kEtcd, kClient };

// Whether the setting lists `what`. Throws kUsage if it has a word other than listen, etcd or client.
bool is_allowed(Insecure what, const std::optional<store::Setting>& setting);

// Refuses a server's URL over which the API key would cross a network unencrypted, unless
// AENV_ALLOW_INSECURE lists `client`.
void check_key_is_encrypted(std::string_view url);

}  // namespace aenv::client
