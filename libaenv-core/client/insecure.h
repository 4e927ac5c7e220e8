#pragma once

#include <optional>

#include "storage/store/settings.h"

// The setting `allow-insecure`, which lists what may do without TLS or authentication beyond loopback.
namespace aenv::client {

enum class Insecure { kListen, kEtcd, kClient };

// A word in the list that names none of them is kUsage.
bool is_allowed(Insecure what, const std::optional<store::Setting>& setting);

// Refuses a server's URL over which the API key would cross a network unencrypted, unless
// AENV_ALLOW_INSECURE lists `client`.
void check_key_is_encrypted(std::string_view url);

}  // namespace aenv::client
