#include "http/url.h"

#include "base/error.h"
#include "base/text.h"
#include "net/address.h"

namespace aenv::http {

Url Url::parse(std::string_view text) {
  const auto refuse = [&] {
    fail(ErrorCode::kUsage, "'{}' is not a URL of the form http://HOST[:PORT] or https://HOST[:PORT]", text);
  };
  const std::string lower = to_lower(trim(text));
  Url url{.secure = lower.starts_with("https://")};
  if (!url.secure && !lower.starts_with("http://")) refuse();
  std::string_view rest = std::string_view(lower).substr(lower.find("//") + 2);
  while (rest.ends_with('/')) rest.remove_suffix(1);

  url.port = url.secure ? 443 : 80;
  if (const size_t colon = rest.find_last_of(":]"); colon != std::string_view::npos && rest[colon] == ':') {
    const uint64_t port = parse_unsigned(rest.substr(colon + 1)).value_or(0);
    if (port == 0 || port > UINT16_MAX) refuse();
    url.port = static_cast<uint16_t>(port);
    rest = rest.substr(0, colon);
  }
  if (rest.starts_with('[') && rest.ends_with(']')) {
    url.host = rest.substr(1, rest.size() - 2);
    if (!net::Address::parse(url.host)) refuse();
  } else {
    url.host = rest;
    if (rest.empty() ||
        rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != std::string_view::npos)
      refuse();
  }
  return url;
}

std::string Url::authority() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::string Url::text() const { return (secure ? "https://" : "http://") + authority(); }

}  // namespace aenv::http
