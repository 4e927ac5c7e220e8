#include "cache/source_access.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/text.h"

namespace aenv::cache {
namespace {

constexpr size_t kMaxItems = 32;

// What we read ourselves, and what the common credential helpers read.
constexpr auto kNames = std::to_array<std::string_view>(
    {"DBUS_SESSION_BUS_ADDRESS", "GNUPGHOME", "HOME", "PATH", "REGISTRY_AUTH_FILE", "USER"});
constexpr auto kPrefixes = std::to_array<std::string_view>(
    {"AWS_", "AZURE_", "CLOUDSDK_", "DOCKER_", "GOOGLE_", "PASSWORD_STORE_", "SSL_CERT_", "XDG_"});

bool bears_on_access(std::string_view name) {
  return is_setting_variable(name) || to_lower(name).ends_with("_proxy") ||
         std::ranges::count(kNames, name) > 0 ||
         std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

std::mutex callers_mutex;  // requests add to the list while reads copy it
AccessList callers;

}  // namespace

void AccessList::add(const std::string& access) {
  if (std::ranges::find(items_, access) != items_.end()) return;
  if (items_.size() == kMaxItems) items_.erase(items_.begin());
  items_.push_back(access);
}

const std::string& own_access() {
  static const std::string access = Environment().filtered(bears_on_access).encode();
  return access;
}

void add_caller_access(const std::string& access) {
  const std::scoped_lock lock(callers_mutex);
  callers.add(access);
}

std::vector<std::string> known_access() {
  const std::scoped_lock lock(callers_mutex);
  return callers.items().empty() ? std::vector{own_access()} : callers.items();
}

}  // namespace aenv::cache
