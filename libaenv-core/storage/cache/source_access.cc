#include "storage/cache/source_access.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/environment.h"
#include "base/text.h"

namespace aenv::cache {
namespace {

// The environment variables that aenv, or a common credential helper, reads to reach a source.
constexpr auto kNames = std::to_array<std::string_view>(
    {"DBUS_SESSION_BUS_ADDRESS", "GNUPGHOME", "HOME", "PATH", "REGISTRY_AUTH_FILE", "USER", "XDG_CACHE_HOME",
     "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"});
constexpr auto kPrefixes =
    std::to_array<std::string_view>({"ACTIONS_ID_TOKEN_", "AWS_", "AZURE_", "CLOUDSDK_", "DOCKER_", "GOOGLE_",
                                     "PASSWORD_STORE_", "SSL_CERT_", "VAULT_"});

bool affects_access(std::string_view name) {
  return is_setting_variable(name) || to_lower(name).ends_with("_proxy") ||
         std::ranges::count(kNames, name) > 0 ||
         std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Keeps a request from changing `leases` while a read iterates over it.
std::mutex leases_mutex;
std::vector<AccessLease::weak_type> leases;

}  // namespace

AccessLease lease_access(std::vector<std::string> access) {
  const std::scoped_lock lock(leases_mutex);
  std::erase_if(leases, [](const auto& lease) { return lease.expired(); });
  for (const auto& lease : leases) {
    if (AccessLease same = lease.lock(); same && *same == access) return same;
  }
  auto lease = std::make_shared<const std::vector<std::string>>(std::move(access));
  leases.emplace_back(lease);
  return lease;
}

std::vector<std::string> known_access() {
  std::vector<std::string> known;
  const std::scoped_lock lock(leases_mutex);
  for (const auto& weak : leases) {
    const AccessLease lease = weak.lock();
    if (!lease) continue;
    for (const std::string& access : *lease) {
      if (std::ranges::find(known, access) == known.end()) known.push_back(access);
    }
  }
  if (known.empty()) known.push_back(Environment().filtered(affects_access).encode());
  return known;
}

}  // namespace aenv::cache
