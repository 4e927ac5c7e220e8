#include "client/insecure.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "http/url.h"
#include "net/loopback.h"

namespace aenv::client {

bool is_allowed(Insecure what, const std::optional<store::Setting>& setting) {
  constexpr auto kWords = std::to_array<std::string_view>({"listen", "etcd", "client"});
  if (!setting) return false;
  bool allowed = false;
  for (const std::string& typed : setting->as_list()) {
    const std::string word = to_lower(typed);
    if (std::ranges::find(kWords, word) == kWords.end())
      fail(ErrorCode::kUsage, "{}: '{}' is not listen, etcd or client", setting->origin, typed);
    allowed = allowed || word == kWords.at(static_cast<size_t>(what));
  }
  return allowed;
}

void check_key_is_encrypted(std::string_view url) {
  constexpr const char* kVariable = "AENV_ALLOW_INSECURE";
  const http::Url server = http::Url::parse(url);
  if (server.secure || net::is_loopback(server.host)) return;
  const char* value = std::getenv(kVariable);
  if (value != nullptr && is_allowed(Insecure::kClient, store::Setting{value, kVariable})) return;
  fail(ErrorCode::kUsage,
       "{} would get the API key unencrypted; use an https:// URL, or on a private test network run "
       "`aenv auth URL --allow-insecure client` or set {}=client",
       url, kVariable);
}

}  // namespace aenv::client
