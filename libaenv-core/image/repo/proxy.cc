#include "image/repo/proxy.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/repo/first_of.h"
#include "net/address.h"

namespace aenv::repo {
namespace {

// An entry of no_proxy is "*", an address, a CIDR range, or a domain, which covers its subdomains.
bool covers(std::string_view entry, std::string_view host) try {
  if (entry == "*") return true;
  if (entry.starts_with('[') && entry.ends_with(']')) entry = entry.substr(1, entry.size() - 2);
  if (const auto address = net::Address::parse(host)) {
    const auto range = net::Cidr::parse(entry);
    return range && range->contains(*address);
  }
  if (entry.starts_with('.')) entry.remove_prefix(1);
  if (entry.ends_with('.')) entry.remove_suffix(1);
  if (host.ends_with('.')) host.remove_suffix(1);
  return !entry.empty() && (host == entry || host.ends_with("." + std::string(entry)));
} catch (const Error&) {
  return false;  // The variable is shared with other programs, which may understand the entry.
}

}  // namespace

std::string proxy_for(const UrlParts& url, const Environment& environment) {
  const auto variable = [&](const char* name) { return environment.value(name); };
  std::string exceptions = to_lower(first_of({variable("no_proxy"), variable("NO_PROXY")}));
  std::ranges::replace(exceptions, ' ', ',');
  for (const std::string_view entry : split(exceptions, ',')) {
    if (covers(trim(entry), url.host)) return "";
  }
  const std::string for_scheme =
      url.uses_tls ? first_of({variable("https_proxy"), variable("HTTPS_PROXY")}) : variable("http_proxy");
  return first_of({for_scheme, variable("all_proxy"), variable("ALL_PROXY")});
}

Environment without_proxies(const Environment& environment) {
  return environment.filtered([](std::string_view name) { return !to_lower(name).ends_with("_proxy"); });
}

}  // namespace aenv::repo
